//! From a pod's series to its value, and from the pods' values to a signal's total.

use crate::autoscaler::sample::{Failure, Reason, checked};
use crate::autoscaler::settings::Combine;

/// The value that a series' or an answer's number stands for.
pub fn value_of(number: f64, if_nan: Option<f64>) -> Result<f64, Failure> {
    if !number.is_nan() {
        return checked(number);
    }
    if_nan.ok_or_else(|| Failure::new(Reason::InvalidValue, "the value is NaN; if-nan can give it one"))
}

/// `None` without a series.
pub fn combine(how: Combine, values: &[f64]) -> Option<f64> {
    let sum = values.iter().copied().reduce(|sum, value| sum + value);
    match how {
        Combine::Sum => sum,
        Combine::Max => values.iter().copied().reduce(f64::max),
        Combine::Mean => sum.map(|sum| sum / values.len() as f64),
    }
}

/// What the pods show of one signal. Any other ready pod has failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shown {
    pub sum: f64,
    /// How many pods are in `sum`.
    pub answered: usize,
    /// Pods that have yet to be read, or to be read a second time for a rate.
    pub new: usize,
}

/// The total, and whether it is stale. `before` is the total of the second before.
pub fn total(
    Shown { sum, answered, new }: Shown,
    ready_pods: usize,
    before: Option<f64>,
) -> (Option<f64>, bool) {
    if answered == 0 {
        return (None, ready_pods > 0);
    }
    // The pods that answered stand for those that failed, but not for new ones: those take over work that the
    // total already held.
    let failed = ready_pods.saturating_sub(answered + new);
    let total = sum * ((answered + failed) as f64 / answered as f64);
    (Some(total.max(before.filter(|_| new > 0).unwrap_or(0.0))), failed >= answered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_series_are_joined_as_asked() {
        let all = [Combine::Sum, Combine::Max, Combine::Mean];
        assert_eq!(all.map(|how| combine(how, &[1.0, 5.0, 3.0])), [Some(9.0), Some(5.0), Some(3.0)]);
        assert_eq!(all.map(|how| combine(how, &[])), [None; 3]);
    }

    #[test]
    fn a_pod_that_fails_is_never_zero_and_a_new_one_is_no_burst() {
        let of = |answered, new, ready| {
            total(Shown { sum: 10.0 * answered as f64, answered, new }, ready, Some(15.0))
        };
        assert_eq!([of(1, 0, 1), of(2, 0, 3)], [(Some(10.0), false), (Some(30.0), false)]);
        assert_eq!([of(1, 0, 2), of(0, 0, 2), of(0, 2, 2)], [(Some(20.0), true), (None, true), (None, true)]);
        assert_eq!([of(1, 9, 10), of(2, 8, 10)], [(Some(15.0), false), (Some(20.0), false)]);
        assert_eq!(of(0, 0, 0), (None, false));
    }
}
