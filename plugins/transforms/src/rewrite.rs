//! Java's replacements for regular expressions, which Kafka Connect's configs are written in.

use regex::Regex;
use tidewire_sdk::{Pattern, Result};

use crate::bundled::conflict;

/// `Matcher.replaceFirst`, for a name that matches as a whole.
pub struct Rewrite {
    whole: Pattern,
    first: Regex,
    replacement: String,
}

impl Rewrite {
    pub fn new(whole: Pattern, java: &str) -> Result<Self> {
        let Ok(first) = Regex::new(&whole.to_string()) else { return conflict("the regular expression is too large") };
        let (mut replacement, mut rest) = (String::new(), java.chars().peekable());
        while let Some(character) = rest.next() {
            if character != '$' {
                let literal = if character == '\\' { rest.next().unwrap_or(character) } else { character };
                replacement.extend([literal].into_iter().chain((literal == '$').then_some('$')));
                continue;
            }
            let is_known = |group: &str| match group.parse::<usize>() {
                Ok(number) => number < first.captures_len(),
                Err(_) => first.capture_names().flatten().any(|name| name == group),
            };
            let mut group: String = match rest.next() {
                Some('{') => rest.by_ref().take_while(|&next| next != '}').collect(),
                digit => digit.filter(char::is_ascii_digit).into_iter().collect(),
            };
            // Java takes a further digit only while there is such a group.
            while let Some(digit) = rest.next_if(|digit| digit.is_ascii_digit() && is_known(&format!("{group}{digit}")))
            {
                group.push(digit);
            }
            if !is_known(&group) {
                return conflict(format!("the replacement has ${group}, and the regular expression no such group"));
            }
            replacement.push_str(&format!("${{{group}}}"));
        }
        Ok(Self { whole, first, replacement })
    }

    pub fn apply(&self, name: &str) -> Option<String> {
        self.whole.matches(name).then(|| self.first.replace(name, &self.replacement).into_owned())
    }
}
