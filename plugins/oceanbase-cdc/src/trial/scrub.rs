//! Removing a user's names, addresses and passwords from the text of errors.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Finds what no config lists: an IPv4 or IPv6 address, a host with its port, and the host of an account.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\b\d{1,3}(?:\.\d{1,3}){3}\b(?::\d+)?",
        r"\[[0-9a-fA-F:]*:[0-9a-fA-F:]+\](?::\d+)?",
        // The host's last label begins with a letter, so that a position such as `binlog.000001:4` stays.
        r"\b(?:[\w-]+\.)*[a-zA-Z][\w-]*:\d+\b",
        r"(@)'[^']*'",
    ];
    Regex::new(&forms.join("|")).expect("the regular expression is valid")
});

/// Each text to remove, with the placeholder that replaces it.
#[derive(Default)]
pub struct Scrubber(Vec<(String, &'static str)>);

impl Scrubber {
    pub fn add(&mut self, text: &str, placeholder: &'static str) {
        if !text.is_empty() {
            self.0.push((text.to_owned(), placeholder));
        }
    }

    /// Replaces each text wherever it is not part of a longer word, in any letter case.
    pub fn scrub(&self, text: &str) -> String {
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut out = String::new();
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            let is_here = |(own, _): &&(String, &str)| {
                rest.get(..own.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(own))
                    && !(out.ends_with(is_in_word) && own.starts_with(is_in_word))
                    && !(own.ends_with(is_in_word) && rest[own.len()..].starts_with(is_in_word))
            };
            if let Some((own, placeholder)) = self.0.iter().filter(is_here).max_by_key(|(own, _)| own.len()) {
                out.push_str(placeholder);
                rest = &rest[own.len()..];
            } else {
                out.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        let replace = |found: &Captures<'_>| if found.get(1).is_some() { "@<host>" } else { "<address>" };
        ADDRESS.replace_all(&out, replace).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses_are_removed_and_other_words_stay() {
        let mut scrubber = Scrubber::default();
        scrubber.add("db.corp", "<host>");
        scrubber.add("ann", "<user>");
        scrubber.add("订单", "<database>");
        scrubber.add("订单.pay", "<table>");
        assert_eq!(
            scrubber
                .scrub("DB.corp:1 cannot let 'ann'@'pc7' use 订单.pay in `订单` by 10.0.0.1:2, [fe80::1]:2 or ob-2:2"),
            "<host>:1 cannot let '<user>'@<host> use <table> in `<database>` by <address>, <address> or <address>"
        );
    }
}
