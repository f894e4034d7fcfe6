//! Keeping a plugin's secret options out of what it prints and answers.

use std::cmp::Reverse;

/// Texts that a plugin was given and may print.
#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Line by line, as that is how its output is read, and also as programs quote them.
    pub fn new(secrets: &[String]) -> Self {
        let lines = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim).filter(|line| !line.is_empty());
        let spellings = |line: &str| {
            let escaped = line.replace('\\', "\\\\");
            [line.to_owned(), escaped.replace('"', "\\\""), escaped.replace('\'', "\\'"), escaped]
        };
        let mut all: Vec<_> = lines.flat_map(spellings).collect();
        // One may begin with another.
        all.sort_by_key(|spelling| Reverse(spelling.len()));
        all.dedup();
        Self(all)
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}
