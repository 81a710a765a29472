//! `init`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::common::{Done, FINE};
use super::terminal::{advise, say_raw};
use crate::effect::text::{read_text, typed_word};
use crate::policy::expand_home;

const USUAL_FILE: &str = "~/.config/halfhalt/policy.toml";

/// The policy that `init` wrote to its usual place, which `setup` and `doctor` use unless they are told otherwise.
pub fn written() -> Option<String> {
    expand_home(USUAL_FILE).exists().then(|| USUAL_FILE.into())
}

#[derive(Args)]
pub struct Init {
    /// Where to write it; `-` for stdout
    #[arg(default_value = USUAL_FILE)]
    file: PathBuf,
    /// The ssh config whose hosts are offered
    #[arg(long, value_name = "FILE", default_value = "~/.ssh/config")]
    ssh_config: String,
    /// The kubeconfig whose contexts are offered
    #[arg(
        long,
        value_name = "FILE",
        env = "KUBECONFIG",
        default_value = "~/.kube/config"
    )]
    kubeconfig: String,
}

const OPENING: &str = r#"# A halfhalt policy. Remove the # before what the agent should reach, then check it with `halfhalt doctor`.
# A running server takes up changes by itself.

extends = "default"   # reads run, workspace edits run and can be undone, all else asks; or "read-only", "strict"

# [limits]
# steps = 2000

# [postgres.shop]
# url = "postgresql://agent@localhost/shop"   # a password can also come from ~/.pgpass, or all of it from url_env
# world-affecting = "deny"                    # any target can set its own decision for a class
"#;

const CLOSING: &str = r#"
# [sandbox]
# read_only = ["~/.cargo", "~/.rustup"]   # toolchains for run_command
# network = ["pypi.org", "files.pythonhosted.org"]

# [[rule]]
# name = "restart-app"
# command = "systemctl restart app"
# decision = "allow"
"#;

impl Init {
    fn text(&self) -> String {
        let string = |text: &str| toml::Value::from(text).to_string();
        let key = |name: &str| {
            name.chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
                .collect::<String>()
        };
        let config = read_text(&expand_home(&self.ssh_config)).unwrap_or_default();
        let listed = config
            .lines()
            .filter_map(|line| line.trim().split_once([' ', '\t', '=']))
            .filter(|(word, _)| word.eq_ignore_ascii_case("host"));
        let mut hosts: Vec<&str> = listed
            .flat_map(|(_, names)| {
                names
                    .split_whitespace()
                    .take_while(|name| !name.starts_with('#'))
            })
            .filter(|name| !name.contains(['*', '?', '!', '=']))
            .collect();
        hosts.extend(hosts.is_empty().then_some("web-1"));
        let own_config = if self.ssh_config == "~/.ssh/config" {
            String::new()
        } else {
            format!(
                "# config = {}\n",
                string(
                    &std::path::absolute(&self.ssh_config)
                        .unwrap_or_default()
                        .to_string_lossy()
                )
            )
        };
        let mut text = OPENING.to_owned();
        text.extend(hosts.iter().map(|host| {
            format!(
                "\n# [ssh.{}]\n# host = {}\n{own_config}",
                key(host),
                string(host)
            )
        }));
        let contexts = |path: &str| {
            kube::config::Kubeconfig::read_from(expand_home(path))
                .map(|config| config.contexts)
                .unwrap_or_default()
        };
        // In a policy, a relative path would start at the policy file.
        let lasting = |path: PathBuf| {
            if path.starts_with("~") {
                path
            } else {
                std::path::absolute(&path).unwrap_or(path)
            }
        };
        let files: Vec<String> = std::env::split_paths(&self.kubeconfig)
            .map(|path| lasting(path).to_string_lossy().into_owned())
            .collect();
        let mut found: Vec<(&str, String)> = files
            .iter()
            .flat_map(|path| {
                contexts(path)
                    .into_iter()
                    .map(move |context| (path.as_str(), context.name))
            })
            .collect();
        found.extend(
            found
                .is_empty()
                .then(|| ("~/.kube/config", "staging".into())),
        );
        let cluster_key = |context: &str| {
            format!(
                "{}{}",
                key(context),
                if hosts.contains(&context) {
                    "-cluster"
                } else {
                    ""
                }
            )
        };
        text.extend(found.iter().map(|(path, context)| {
            format!(
                "\n# [kubernetes.{}]\n# kubeconfig = {}\n# context = {}\n# namespaces = [\"default\"]\n",
                cluster_key(context),
                string(path),
                string(context)
            )
        }));
        text + CLOSING
    }

    pub fn run(self) -> Done {
        if self.file.as_os_str() == "-" {
            return say_raw(&self.text()).and(FINE);
        }
        let path = std::path::absolute(expand_home(&self.file.to_string_lossy()))?;
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let created = crate::platform::disk::private_file()
            .create_new(true)
            .open(&path);
        let mut file = created.map_err(|error| {
            format!(
                "cannot create {}: {error}. Edit the one that is there, or name another file",
                path.display()
            )
        })?;
        file.write_all(self.text().as_bytes())?;
        let is_usual = path == expand_home(USUAL_FILE);
        let flag = if is_usual {
            String::new()
        } else {
            format!(" --policy {}", typed_word(&path.to_string_lossy()))
        };
        advise(&format!(
            "Wrote {}.\nEdit it, then run `halfhalt doctor{flag}` and `halfhalt setup HOST --write{flag}`.",
            path.display()
        ));
        FINE
    }
}
