//! The hosts that a sandbox may reach.

/// An entry's name and ports. Without a port, it stands for 80 and 443.
fn parse(entry: &str) -> (String, [u16; 2]) {
    let with_port = entry
        .rsplit_once(':')
        .and_then(|(name, port)| Some((name, [port.parse().ok()?; 2])));
    let (name, ports) = with_port.unwrap_or((entry, [80, 443]));
    (name.to_lowercase(), ports)
}

pub fn admits(listed: &[String], host: &str, port: u16) -> bool {
    listed
        .iter()
        .map(|entry| parse(entry))
        .any(|(name, ports)| {
            let is_below = |domain| {
                host.strip_suffix(domain)
                    .is_some_and(|sub| sub.ends_with('.'))
            };
            ports.contains(&port) && name.strip_prefix("*.").map_or(name == host, is_below)
        })
}

/// A list that admits what both of these do.
pub(super) fn common(ours: &[String], theirs: &[String]) -> Vec<String> {
    let mut both = std::collections::BTreeSet::new();
    for (entries, others) in [(ours, theirs), (theirs, ours)] {
        for (name, ports) in entries.iter().map(|entry| parse(entry)) {
            both.extend(
                ports
                    .iter()
                    .filter(|port| admits(others, &name, **port))
                    .map(|port| format!("{name}:{port}")),
            );
        }
    }
    both.into_iter().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_lists_share_only_what_each_admits() {
        let list = |entries: &str| entries.split(' ').map(String::from).collect::<Vec<_>>();
        let shared = super::common(
            &list("pypi.org *.example.com 127.0.0.1:* *"),
            &list("PyPI.org:443 *.a.example.com:80 127.0.0.1:5432 other.org"),
        );
        assert_eq!(shared, ["*.a.example.com:80", "pypi.org:443"]);
    }
}
