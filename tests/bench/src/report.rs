//! The results as a Markdown table, and whether Tidewire met its targets.

use crate::Job;
use crate::contender::Contender;
use crate::measure::Run;

/// How many times better Tidewire must be: in rows/s, in CPU per row, and in peak RSS.
const TARGETS: [f64; 3] = [3.0, 5.0, 10.0];

pub fn medians(runs: &[Run]) -> [f64; 3] {
    let figures: [fn(&Run) -> f64; 3] =
        [|r| r.rows_per_second, |r| r.cpu_seconds_per_million, |r| r.peak_rss_megabytes];
    figures.map(|figure| {
        let mut values: Vec<_> = runs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    })
}

/// Returns the jobs that missed a target.
pub fn print(contenders: &[Contender], results: &[(Job, Vec<Vec<Run>>)]) -> Vec<Job> {
    println!("\n| Job | Worker | Rows/s | CPU s per million rows | Peak RSS, MB |\n|---|---|--:|--:|--:|");
    let mut missed: Vec<Job> = Vec::new();
    for (job, runs) in results {
        let medians: Vec<[f64; 3]> = runs.iter().map(|runs| medians(runs)).collect();
        for (contender, [rate, cpu, rss]) in contenders.iter().zip(&medians) {
            println!("| {job:?} | {} | {rate:.0} | {cpu:.2} | {rss:.0} |", contender.name);
        }
        if let [ours, theirs] = medians[..] {
            let ratios @ [rate, cpu, rss] = [ours[0] / theirs[0], theirs[1] / ours[1], theirs[2] / ours[2]];
            println!("| {job:?} | times better | {rate:.1} | {cpu:.1} | {rss:.1} |");
            missed.extend(ratios.iter().zip(TARGETS).any(|(ratio, target)| *ratio < target).then_some(job));
        }
    }
    println!();
    missed
}

/// Returns whether the second has at least half of the first one's rate.
pub fn print_share(contenders: &[Contender], runs: &[Vec<Run>]) -> bool {
    let rates: Vec<_> = runs.iter().map(|runs| medians(runs)[0]).collect();
    println!("\n| Worker | Rows/s | Share |\n|---|--:|--:|");
    for (contender, rate) in contenders.iter().zip(&rates) {
        println!("| {} | {rate:.0} | {:.0}% |", contender.name, rate / rates[0] * 100.0);
    }
    rates.iter().all(|rate| rate / rates[0] >= 0.5)
}
