//! Results as Markdown tables, printed as they come.

pub fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[&dyn std::fmt::Display]) {
    let texts: Vec<_> = cells.iter().map(ToString::to_string).collect();
    println!("| {} |", texts.join(" | "));
}

pub fn rate(per_second: f64) -> String {
    if per_second < 2000.0 { format!("{per_second:.0}") } else { format!("{:.1} k", per_second / 1000.0) }
}

pub fn times(ratio: f64) -> String {
    if ratio < 10.0 { format!("{ratio:.2}x") } else { format!("{ratio:.0}x") }
}

pub fn millis(seconds: f64) -> String {
    if seconds < 0.01 { format!("{:.2} ms", seconds * 1000.0) } else { format!("{:.0} ms", seconds * 1000.0) }
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// The percentile by nearest rank: 0 gives the least sample, and 100 the greatest.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() * percent).div_ceil(100).max(1);
    sorted[rank - 1]
}
