//! Counts and numbers in a sentence.

pub fn pods(count: u32) -> String {
    format!("{count} pod{}", if count == 1 { "" } else { "s" })
}

/// To two decimals at most, with a real minus sign.
pub fn number(value: f64) -> String {
    // Adding 0 turns -0 into 0.
    ((value * 100.0).round() / 100.0 + 0.0).to_string().replace('-', "−")
}

/// Rounded up, as the EBC is rounded down, so that the sum shown is true.
pub fn load_number(load: f64) -> String {
    number((load * 100.0 - 1e-6).ceil().max(0.0) / 100.0)
}
