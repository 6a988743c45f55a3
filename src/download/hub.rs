//! The Hugging Face Hub's mirror and token, from the settings that `huggingface_hub` reads.

use std::{fs, path::PathBuf};

use ureq::http::HeaderValue;

use super::{Address, variable};
use crate::{Result, error::fail};

const ORIGINS: [&str; 2] = ["https://huggingface.co", "https://hf.co"];

/// How to ask for a file that is on the Hub.
#[derive(Clone)]
pub struct Hub {
    /// Where the file is: at the mirror, if there is one.
    pub address: Address,
    /// The mirror's own credentials, as the value of an `Authorization` header.
    pub login: Option<String>,
    token: Option<HeaderValue>,
}

impl Hub {
    /// `None` if `address` is neither the Hub's nor its mirror's.
    pub fn of(address: &Address) -> Result<Option<Self>> {
        Self::with(address, variable("HF_ENDPOINT").as_deref(), token)
    }

    fn with(address: &Address, endpoint: Option<&str>, token: fn() -> Option<String>) -> Result<Option<Self>> {
        let (address, login) = match (endpoint.map(Address::parse), is_official(address)) {
            (None, true) => (address.clone(), None),
            (Some(Ok(mirror)), true) => (address.moved_under(&mirror), mirror.authorization),
            (Some(Ok(mirror)), false) if address.is_under(&mirror) => (address.clone(), mirror.authorization),
            (Some(Err(error)), true) => return Err(error.about("HF_ENDPOINT")),
            _ => return Ok(None),
        };
        let Ok(token) = token().map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose() else {
            fail!(Download, "the Hugging Face token (HF_TOKEN, or the saved one) has characters that no token has");
        };
        Ok(Some(Self { address, login, token }))
    }

    /// The `Authorization` header for one request. The hosts that hold the Hub's large files get none.
    pub fn token_for(&self, address: &Address) -> Option<&HeaderValue> {
        self.token.as_ref().filter(|_| is_official(address) || address.url.origin() == self.address.url.origin())
    }

    /// What to say when the Hub denies access.
    pub fn advice(&self) -> &'static str {
        match self.token {
            Some(_) => {
                "check the URL, and that your token (HF_TOKEN, or the saved one) is valid and may read the model"
            }
            None => "check the URL, and set HF_TOKEN for a private or gated model",
        }
    }
}

fn is_official(address: &Address) -> bool {
    ORIGINS.contains(&&*address.url.origin().ascii_serialization())
}

fn token() -> Option<String> {
    let is_true = |value: String| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase());
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
        return None;
    }
    let given = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN"));
    let token = given.or_else(|| fs::read_to_string(token_file()?).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// Where `hf auth login` saves it.
fn token_file() -> Option<PathBuf> {
    let path = |name| {
        let path = PathBuf::from(variable(name)?);
        path.strip_prefix("~").map_or(Some(path.clone()), |rest| Some(dirs::home_dir()?.join(rest)))
    };
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIRROR: Option<&str> = Some("http://mirror.test/hf/");

    fn hub(url: &str, endpoint: Option<&str>) -> Option<Hub> {
        Hub::with(&Address::parse(url).unwrap(), endpoint, || Some("secret".into())).unwrap()
    }

    #[test]
    fn the_token_goes_to_the_hub_alone() {
        let hub = hub("https://huggingface.co/a/m.onnx", None).unwrap();
        let token_for = |url| hub.token_for(&Address::parse(url).unwrap());
        for url in ["https://huggingface.co/b", "https://HF.co:443/b"] {
            assert_eq!(token_for(url).unwrap(), "Bearer secret");
        }
        for url in [
            "http://huggingface.co/b",
            "https://huggingface.co:8443/b",
            "https://cdn-lfs.huggingface.co/b",
            "https://huggingface.co.example.test/b",
            "https://huggingface.co@example.test/b",
        ] {
            assert!(token_for(url).is_none() && self::hub(url, MIRROR).is_none(), "{url}");
        }
    }

    #[test]
    fn a_mirror_stands_in_for_the_hub_below_its_own_path() {
        for url in ["https://hf.co/a%20b/m.onnx?download=true", "http://mirror.test/hf/a%20b/m.onnx?download=true"] {
            let found = hub(url, MIRROR).unwrap().address;
            assert_eq!(found.url.as_str(), "http://mirror.test/hf/a%20b/m.onnx?download=true");
        }
        assert!(hub("http://mirror.test/hfx/m.onnx", MIRROR).is_none());
    }
}
