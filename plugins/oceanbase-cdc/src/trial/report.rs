//! The text of a trial's report.

use std::fmt;
use std::time::Instant;

use super::scrub::Scrubber;

/// What a trial has found. Its text has no names, addresses or passwords of the user's.
pub struct TrialReport {
    lines: Vec<String>,
    failures: usize,
    started: Instant,
    pub(super) scrubber: Scrubber,
}

impl TrialReport {
    pub(super) fn new() -> Self {
        Self {
            lines: vec![format!("Tidewire: {}", env!("CARGO_PKG_VERSION"))],
            failures: 0,
            started: Instant::now(),
            scrubber: Scrubber::default(),
        }
    }

    pub fn has_passed(&self) -> bool {
        self.failures == 0
    }

    /// Adds a line as it is, so it must have no text from an error.
    pub(super) fn add(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub(super) fn add_failure(&mut self, what: &str, problem: impl ToString) {
        self.failures += 1;
        self.add(format!("FAILED  {what}: {}", self.scrubber.scrub(&problem.to_string())));
    }

    /// Adds the outcome of one step as one `reader` has captured it.
    pub(super) fn add_step(&mut self, reader: &str, step: &str, started: Instant, problem: Option<String>) {
        let line = format!("{reader:<9} {step:<29} {:5.2} s", started.elapsed().as_secs_f64());
        match problem {
            Some(problem) => self.add_failure(&line, problem),
            None => self.add(format!("ok      {line}")),
        }
    }
}

impl fmt::Display for TrialReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.has_passed() { "passed" } else { "FAILED" };
        let seconds = self.started.elapsed().as_secs_f64();
        writeln!(
            f,
            "----- Trial report. Only this part is free of names and addresses. -----"
        )?;
        writeln!(f, "{}", self.lines.join("\n"))?;
        write!(f, "----- The trial {verdict}, in {seconds:.1} s. -----")
    }
}
