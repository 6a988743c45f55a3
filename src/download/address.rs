//! A URL that may hold secrets, in its user part or its query. They are never shown or stored.

use std::{fmt, path::Path};

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use url::Url;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    ErrorKind, Result,
    error::{Blame, fail},
};

/// The query parameters of signed URLs: those of S3, CloudFront and Google's storage, and then Azure's.
const SIGNING: &str = "signature expires awsaccesskeyid googleaccessid policy key-pair-id \
    sig sv ss srt sr sp st se si sip spr sdd ses skoid sktid skt ske sks skv saoid suoid scid";
const SIGNING_PREFIXES: [&str; 2] = ["x-amz-", "x-goog-"];

#[derive(Clone)]
pub struct Address {
    /// Without its user part.
    pub url: Url,
    /// The user part, as the value of an `Authorization` header.
    pub authorization: Option<String>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        Self::of(Url::parse(text).blame(ErrorKind::Download, "the URL is not valid")?)
    }

    fn of(mut url: Url) -> Result<Self> {
        if !matches!(url.scheme(), "http" | "https") {
            fail!(Download, "only http and https URLs can be fetched, got {:?}", url.scheme());
        }
        let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encode = || format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&user).collect::<Vec<_>>()));
        let authorization = (user != ":").then(encode);
        // Neither can fail on an http URL.
        let _ = url.set_username("").and(url.set_password(None));
        url.set_fragment(None);
        Ok(Self { url, authorization })
    }

    /// Where a redirect leads.
    pub fn follow(&self, location: &str) -> Result<Self> {
        let next = Self::of(self.url.join(location).blame(ErrorKind::Download, "a redirect is not valid")?)?;
        if self.url.scheme() == "https" && next.url.scheme() == "http" {
            fail!(Download, "it redirects from https to {next}, which is not encrypted");
        }
        Ok(next)
    }

    /// A file beside this one, with the same query, which may hold a token or a revision.
    pub fn beside(&self, location: &Path) -> Result<Self> {
        let (mut next, parts) = (self.clone(), location.iter().map(|part| part.to_str()).collect::<Option<Vec<_>>>());
        match (next.url.path_segments_mut(), parts) {
            (Ok(mut segments), Some(parts)) if !parts.iter().any(|part| part.contains('\\')) => {
                _ = segments.pop().extend(parts)
            }
            _ => fail!(Model, "its weights are in {location:?}, which cannot be part of a URL"),
        }
        Ok(next)
    }

    /// The same path and query, below `base`.
    pub fn moved_under(&self, base: &Self) -> Self {
        let mut url = base.url.clone();
        url.set_path(&format!("{}{}", base.folder(), self.url.path()));
        url.set_query(self.url.query());
        Self { url, authorization: self.authorization.clone() }
    }

    pub fn is_under(&self, base: &Self) -> bool {
        self.url.origin() == base.url.origin() && self.url.path().starts_with(&format!("{}/", base.folder()))
    }

    fn folder(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// Without the parameters that grant access, and so differ each time that a URL is signed.
    pub fn unsigned(&self) -> Self {
        let signs = |name: &str| {
            SIGNING.split(' ').any(|known| known == name)
                || SIGNING_PREFIXES.iter().any(|start| name.starts_with(start))
        };
        let mut next = self.clone();
        let kept = self.url.query_pairs().filter(|(name, _)| !signs(&name.to_ascii_lowercase()));
        next.url.query_pairs_mut().clear().extend_pairs(kept);
        next
    }

    /// The query counts, since it may choose the model.
    pub fn key(&self) -> u128 {
        xxh3_128(self.url.as_str().as_bytes())
    }

    /// The last part of the path if it is a plain name of a model, which a token is not.
    pub fn file_name(&self) -> &str {
        let is_plain = |name: &&str| {
            name.len() <= 100
                && !name.starts_with('.')
                && (name.ends_with(".onnx") || name.ends_with(".ort"))
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        self.url.path().rsplit('/').next().filter(is_plain).unwrap_or("model.onnx")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url[..url::Position::AfterPath])
    }
}
