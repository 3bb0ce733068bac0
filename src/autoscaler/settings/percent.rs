//! A share as people read it.

/// To three significant digits, such as `1%`, `0.25%` or `35.2%`.
pub fn percent(share: f64) -> String {
    percent_to(3, share)
}

/// To this many significant digits, and three decimals at most. A little is never shown as nothing.
pub fn percent_to(digits: i32, share: f64) -> String {
    let percent = share * 100.0;
    let whole_digits = if percent > 0.0 { percent.log10().floor() as i32 + 1 } else { 0 };
    let scale = 10f64.powi(digits.saturating_sub(whole_digits).clamp(0, 3));
    match (percent * scale).round() / scale {
        0.0 if percent > 0.0 => "<0.001%".to_owned(),
        rounded => format!("{rounded}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_has_its_digits_and_no_trailing_zero() {
        let shares = [0.0, 1e-9, 0.00004, 0.0025, 0.01, 0.07, 0.35249, 0.99999, 1.0];
        assert_eq!(shares.map(percent).join(" "), "0% <0.001% 0.004% 0.25% 1% 7% 35.2% 100% 100%");
        assert_eq!([0.00834, 0.0534, 0.534].map(|share| percent_to(2, share)), ["0.83%", "5.3%", "53%"]);
    }
}
