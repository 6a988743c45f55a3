//! Which proxy a request goes through, as curl chooses it. `ureq` alone would take either scheme's, and its `no_proxy`
//! knows neither subdomains nor ranges.

use std::net::IpAddr;

use ureq::{Proxy, ProxyProtocol};
use url::{Host, Url};

use super::variable;
use crate::{Result, error::fail};

pub fn proxy_for(url: &Url) -> Result<Option<Proxy>> {
    let setting = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let names = [&format!("{}_proxy", url.scheme()), "all_proxy"];
    match names.into_iter().find_map(|name| Some((name, setting(name)?))) {
        Some(_) if setting("no_proxy").is_some_and(|list| is_exempt(url, &list)) => Ok(None),
        Some((name, value)) => match Proxy::new(&value) {
            Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => Ok(Some(proxy)),
            _ => fail!(Download, "{name} must be the URL of an http or https proxy"),
        },
        None => Ok(None),
    }
}

fn is_exempt(url: &Url, no_proxy: &str) -> bool {
    let name = url.host_str().unwrap_or_default().trim_end_matches('.');
    let covers = |entry: &str| match (entry.split_once('*'), url.host()) {
        // curl has only the lone star, but `*.example.test` and `10.*` are common.
        (Some((start, end)), _) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        (None, Some(Host::Ipv4(address))) => is_in_range(address.into(), entry),
        (None, Some(Host::Ipv6(address))) => is_in_range(address.into(), entry),
        (None, _) => {
            let front = name.strip_suffix(entry.trim_start_matches('.'));
            front.is_some_and(|front| front.is_empty() || front.ends_with('.'))
        }
    };
    no_proxy.to_ascii_lowercase().split([',', ' ', '\t']).any(|entry| covers(entry.trim_end_matches('.')))
}

/// `range` is an address, perhaps with the length of a prefix.
fn is_in_range(address: IpAddr, range: &str) -> bool {
    let (network, prefix) = range.split_once('/').map_or((range, None), |(network, prefix)| (network, Some(prefix)));
    let (shared_bits, width) = match (address, network.trim_matches(['[', ']']).parse()) {
        (IpAddr::V4(ours), Ok(IpAddr::V4(theirs))) => ((ours.to_bits() ^ theirs.to_bits()).leading_zeros(), 32),
        (IpAddr::V6(ours), Ok(IpAddr::V6(theirs))) => ((ours.to_bits() ^ theirs.to_bits()).leading_zeros(), 128),
        _ => return false,
    };
    prefix.map_or(Ok(width), str::parse).is_ok_and(|needed| shared_bits >= needed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_subdomains_and_ranges() {
        for (list, exempt, proxied) in [
            ("example.test", "example.test a.b.EXAMPLE.test example.test.:8080", "notexample.test example.test.org"),
            (".Example.test.", "example.test a.example.test", "test"),
            ("a.test, b.test c.test,,", "a.test x.b.test c.test", "d.test"),
            ("*", "a.test 10.0.0.1 [::1]", ""),
            ("*.example.test,10.*", "a.example.test 10.1.2.3", "example.test 110.1.2.3"),
            ("10.16.0.0/12", "10.16.0.0 10.31.255.255", "10.32.0.0 10.15.255.255 [::ffff:10.16.0.1]"),
            ("10.0.0.1", "10.0.0.1", "10.0.0.10 110.0.0.1"),
            ("::1,[::2],fd00:ab::/31", "[0::1] [::2] [fd00:aa::1]", "[::3] [fd00:ac::1]"),
            (", . 0.1 10.0.0.1/33 10.0.0.1/x a.test:80", "", "10.0.0.1 a.test"),
        ] {
            for (hosts, expected) in [(exempt, true), (proxied, false)] {
                for host in hosts.split_whitespace() {
                    let url = Url::parse(&format!("http://{host}/")).unwrap();
                    assert_eq!(is_exempt(&url, list), expected, "{host} with {list}");
                }
            }
        }
    }
}
