//! Values inside a script for `sh -c`, where they have to stay text.

/// Where a character stands in a script.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quoting {
    Bare,
    Single,
    Double,
}

const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ash", "ksh"];

/// Whether the argument after these two is a script.
pub fn takes_script(program: &str, flag: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    SHELLS.contains(&name)
        && flag.starts_with('-')
        && !flag.starts_with("--")
        && flag.ends_with('c')
}

impl Quoting {
    /// Whether the shell reads the character here as more than text.
    fn is_active(self, c: char) -> bool {
        match self {
            Self::Bare => c.is_whitespace() || "$`\"'\\;&|<>()".contains(c),
            Self::Single => c == '\'',
            Self::Double => "$`\"\\".contains(c),
        }
    }

    /// The quoting after `text`, which begins in this one.
    pub fn after(mut self, text: &str) -> Self {
        let mut characters = text.chars();
        while let Some(c) = characters.next() {
            self = match (self, c) {
                (Self::Bare | Self::Double, '\\') => {
                    characters.next();
                    self
                }
                (Self::Bare, '\'') => Self::Single,
                (Self::Bare, '"') => Self::Double,
                (Self::Single, '\'') | (Self::Double, '"') => Self::Bare,
                _ => self,
            };
        }
        self
    }

    /// What has to be written here for the shell to read exactly `value`.
    pub fn escape(self, value: &str) -> String {
        match self {
            Self::Single => value.replace('\'', r"'\''"),
            // A backslash would join the lines.
            Self::Bare if value.contains('\n') => format!("'{}'", Self::Single.escape(value)),
            Self::Bare | Self::Double => {
                let mut escaped = String::new();
                for c in value.chars() {
                    if self.is_active(c) {
                        escaped.push('\\');
                    }
                    escaped.push(c);
                }
                escaped
            }
        }
    }

    /// The value that the shell reads from `written`. Returns `None` if it would run or expand a part of it.
    pub fn unescape(self, written: &str) -> Option<String> {
        if self == Self::Single {
            return (!written.contains(|c| self.is_active(c))).then(|| written.to_owned());
        }
        let mut value = String::new();
        let mut characters = written.chars();
        while let Some(c) = characters.next() {
            if c == '\\' {
                let next = characters.next()?;
                if self == Self::Double && !self.is_active(next) {
                    value.push(c);
                }
                value.push(next);
            } else if self.is_active(c) {
                return None;
            } else {
                value.push(c);
            }
        }
        Some(value)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_shell_reads_an_escaped_value_as_it_is(value in "[a$`\"'\\\\;&|<>() \n#!é]{1,8}", quote in "'|\"|") {
            let quoting = Quoting::Bare.after(&quote);
            let script = format!("printf %s x{quote}{}{quote}", quoting.escape(&value));
            let output = std::process::Command::new("/bin/sh").args(["-c", &script]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("x{value}"));
        }
    }
}
