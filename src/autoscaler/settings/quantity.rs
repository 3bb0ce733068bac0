//! Kubernetes' quantities, such as `500m` and `1.5Gi`.

/// In cores or bytes. `None` for anything but a finite quantity of at least 0.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let value: f64 = number.parse().ok()?;
    let power = |letter| "KMGTPE".find(letter).map(|index| index as i32 + 1);
    let value = match Vec::from_iter(text[number.len()..].chars())[..] {
        [] => value,
        ['n'] => value / 1e9,
        ['u'] => value / 1e6,
        ['m'] => value / 1e3,
        ['k'] => value * 1e3,
        [letter] if letter != 'K' => value * 1000f64.powi(power(letter)?),
        [letter, 'i'] => value * 1024f64.powi(power(letter)?),
        _ => return None,
    };
    (value.is_finite() && value >= 0.0).then_some(value.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_suffix_is_read_and_nothing_else() {
        let texts = ["2", "500m", "250000000n", "1500u", "3k", "1.5G", "1E", "1Ki", "512Mi", "12e6", ".5"];
        let values = [2.0, 0.5, 0.25, 0.0015, 3e3, 1.5e9, 1e18, 1024.0, 536_870_912.0, 12e6, 0.5];
        assert_eq!(texts.map(quantity), values.map(Some));
        assert_eq!(
            ["", "m", "-1", "1K", "1mi", "1GB", "1 Gi", "NaN", "inf", "1e999", "1µ"].map(quantity),
            [None; 11]
        );
    }
}
