//! The wording that error messages share.

use std::fmt::Display;

const MOST_LISTED: usize = 12;
/// Edit distance is quadratic, and no slip of the hand is this long.
const LONGEST_COMPARED: usize = 200;

/// What follows "no such name": the nearest valid one, or else the choices.
pub(crate) fn suggestion<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.into_iter().collect();
    let likeness = |name: &str| match given.len().max(name.len()) {
        _ if given.len() > 3 && name.split('_').any(|word| word == given) => 0.9,
        0..=LONGEST_COMPARED => strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase()),
        _ => 0.0,
    };
    match valid.iter().rev().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= 0.8 => format!("did you mean {name:?}?"),
        Some(_) => format!("the choices are {}", quoted(valid)),
        None => "there are none".into(),
    }
}

/// `"a", "b"`, cut short if there are many.
pub(crate) fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names.by_ref().take(MOST_LISTED).map(|name| format!("{name:?}")).collect();
    if let rest @ 1.. = names.count() {
        shown.push(format!("and {rest} more"));
    }
    shown.join(", ")
}

/// `[1, 3]`
pub(crate) fn bracketed(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

/// Text from a model, with what a terminal would act on escaped.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Defines an enum whose variants users choose by name.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident, $what:literal, { $($(#[$inner:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name {
            $($(#[$inner])* $variant),+
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => {
                        let hint = $crate::words::suggestion(text, [$($text),+]);
                        $crate::error::fail!(Config, "there is no {} {text:?}; {hint}", $what)
                    }
                }
            }
        }
    };
}
pub(crate) use choice;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_a_near_name_and_lists_the_choices_otherwise() {
        assert_eq!(suggestion("input_id", ["mask", "input_ids"]), r#"did you mean "input_ids"?"#);
        assert_eq!(suggestion("threads", ["intra_threads", "inter_threads"]), r#"did you mean "intra_threads"?"#);
        assert_eq!(suggestion("zzz", ["a", "b"]), r#"the choices are "a", "b""#);
    }

    #[test]
    fn escapes_terminal_controls() {
        assert_eq!(printable("a\x1b[2Jé"), "a\\u{1b}[2Jé");
    }
}
