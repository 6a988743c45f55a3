//! `StringNormalizer` changes case by a locale of the system, and slim images lack even its default one.

use prost::Message;

use super::{
    flow::Flow,
    fresh::{self, AttributeValue},
    patch::Patch,
    proto::{Attribute, Node},
    splice,
};
use crate::{Result, system::has_locale};

const DEFAULT: &[u8] = b"en_US.UTF-8";
/// Names of the locale that has Unicode's own case rules.
const NEUTRAL: [&str; 2] = ["C.UTF-8", "C.utf8"];
/// Turkic languages pair `I` with `ı`, so no other locale can stand in for theirs.
const OWN_CASE_RULES: [&[u8]; 5] = [b"tr", b"az", b"crh", b"ku", b"tt"];

/// Has `patch` give the neutral locale to each node whose own is missing.
pub fn stand_in(flow: &Flow, patch: &mut Patch) -> Result<()> {
    for (span, calls) in flow.nodes("StringNormalizer") {
        let locales: Vec<_> = calls.iter().map(|op| op.text("locale").unwrap_or(DEFAULT.into())).collect();
        let is_special = |locale: &Vec<u8>| {
            locale.split(|byte| !byte.is_ascii_alphabetic()).take(1).any(|it| OWN_CASE_RULES.contains(&it))
        };
        if locales.iter().any(is_special) || locales.iter().all(|locale| has_locale(locale)) {
            continue;
        }
        let Some(neutral) = NEUTRAL.into_iter().find(|name| has_locale(name.as_bytes())) else { break };
        let locale = fresh::Attribute::new("locale", AttributeValue::Text(neutral.into())).encode_to_vec();
        let is_locale = |encoded: &[u8]| Attribute::decode(encoded).is_ok_and(|it| it.name == b"locale");
        let node = splice::exchange(&patch.encoded(&span)?, Node::ATTRIBUTES, is_locale, &[locale]);
        patch.replace(&span, vec![node]);
    }
    Ok(())
}
