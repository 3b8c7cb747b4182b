//! `tidegate serve`

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use serde_json::{Map, json};
use tidegate::Policy;
use tidegate::policy::file::{Allowance, Scalar};

use super::WrongUsage;
use crate::gateway::ServerUrl;
use crate::node::Node;
use crate::{audit, runtime};

/// Run the gateway, from a policy file or with a limit per client address
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("policy").required(true))]
pub(super) struct Serve {
    /// The policy file. It is reloaded when it changes, and on SIGHUP
    #[arg(short, long, value_name = "FILE", group = "policy", conflicts_with_all = ["limit", "listen", "admin"])]
    config: Option<PathBuf>,

    /// The server to send requests to, such as http://127.0.0.1:3000
    #[arg(long, value_name = "URL", group = "policy", requires = "limit")]
    upstream: Option<String>,

    /// The rate allowed to each client address, such as 100/min. May be given more than once
    #[arg(long, value_name = "RATE", value_parser = checked::<Allowance>)]
    limit: Vec<String>,

    /// The address to take requests on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = SocketAddr::parse)]
    listen: SocketAddr,

    /// Also open the admin listener, for metrics, health checks and counters
    #[arg(long, value_name = "ADDR", value_parser = SocketAddr::parse)]
    admin: Option<SocketAddr>,

    /// Write a line of JSON for each request to this file, or to `stdout`. It overrules the policy's
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = "stdout")]
    access_log: Option<PathBuf>,
}

fn checked<T: Scalar>(text: &str) -> Result<String, String> {
    T::parse(text).map(|_| text.to_owned())
}

impl Serve {
    pub(super) fn run(self) -> anyhow::Result<()> {
        runtime::block_on(async {
            let node = match &self.config {
                Some(path) => Node::from_file(path, self.access_log.as_deref()).await?,
                None => Node::start(self.policy_from_flags()?, self.access_log.as_deref()).await?,
            };
            node.run().await;
            Ok(())
        })?
    }

    fn policy_from_flags(&self) -> Result<Policy, WrongUsage> {
        let upstream = self.upstream.as_deref().unwrap_or_default();
        // Checked here because clap would repeat the value, and with it any password.
        ServerUrl::parse(upstream)
            .map_err(|reason| WrongUsage(format!("invalid value for '--upstream': {reason}")))?;
        let name = |index| if index == 0 { "default".to_owned() } else { format!("default-{}", index + 1) };
        let limits: Map<_, _> =
            self.limit.iter().enumerate().map(|(index, rate)| (name(index), json!({"rate": rate}))).collect();
        let upstream = upstream.replace("${", "$${");
        let mut policy = json!({"listen": self.listen, "upstream": upstream, "limits": limits});
        if let Some(address) = self.admin {
            policy["admin"] = json!(address);
        }
        let policy = Policy::from_yaml(&format!("{policy:#}"))
            .map_err(|error| WrongUsage(format!("invalid value for '--limit': {}", error.message())))?;
        // The whole error would quote a policy that the user has never seen.
        audit::validate(&policy).map_err(|error| WrongUsage(error.message().to_owned()))?;
        Ok(policy)
    }
}
