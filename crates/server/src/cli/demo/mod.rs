//! `tidegate demo`

mod accounts;
mod api;
mod traffic;

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use clap::Args;

use self::api::{SampleApi, WORKERS};
use self::traffic::ABUSER;
use super::output::print;
use crate::node::Node;
use crate::{admin, runtime};

/// Run a sample API, the gateway before it, sample traffic and the dashboard, all on loopback
#[derive(Debug, Args)]
pub(super) struct Demo {
    /// The gateway's port. If it is taken, a free one is used
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// The admin listener's port. If it is taken, a free one is used
    #[arg(long, value_name = "PORT", default_value_t = admin::DEFAULT_ADDRESS.port())]
    admin_port: u16,
}

impl Demo {
    pub(super) fn run(self) -> anyhow::Result<()> {
        // Private, because the policy holds the admin token.
        let folder = tempfile::Builder::new()
            .prefix("tidegate-demo-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let path = folder.path().join("policy.yaml");
        let api = SampleApi::start().context("cannot start the sample API")?;
        let (gateway, admin) = self.free_addresses().context("cannot listen on loopback")?;
        let (token, server) = (admin::new_token()?, &api.url);
        let policy = format!(
            "# Save a change to this file, and the gateway applies it.\n\
             listen: {gateway}\nworkers: 1\nadmin:\n  listen: {admin}\n  token: \"{token}\"\n\n\
             # The sample API has {WORKERS} workers. What they cannot take yet waits here, the higher plans first.\n\
             upstreams:\n  api: {{servers: [{server}], concurrency: {WORKERS}, queue: {{size: 500, wait: 9s}}}}\n{}",
            include_str!("policy.yaml"),
        );
        fs::write(&path, policy).context("cannot write the sample policy")?;

        runtime::block_on(async {
            let keys = accounts::create(&folder.path().join("demo.db")).await;
            let keys = keys.context("cannot make the sample accounts")?;
            let node = Node::from_file(&path, None).await?;
            print(&[guide(gateway, admin, &token, &keys.acme, &path)])?;
            traffic::start(gateway, keys)?;
            node.run().await;
            Ok(())
        })?
    }

    /// Both are held at once, so that they differ.
    fn free_addresses(&self) -> std::io::Result<(SocketAddr, SocketAddr)> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let [gateway, admin] = [self.port, self.admin_port].map(|port| bind(port).or_else(|_| bind(0)));
        Ok((gateway?.local_addr()?, admin?.local_addr()?))
    }
}

fn guide(gateway: SocketAddr, admin: SocketAddr, token: &str, key: &str, policy: &Path) -> String {
    // The binary is seldom on the path yet, so the commands name it as it was started.
    let program = std::env::args_os().next().map_or("tidegate".into(), |name| for_shell(name.as_ref()));
    let policy = for_shell(policy);
    format!(
        "
Tidegate is running in front of a sample API, with sample traffic.

  dashboard  http://{admin}/#token={token}
  consumers  http://{gateway}/limits
  gateway    http://{gateway}
  policy     {policy}

In the dashboard:

  Overview   {ABUSER} guesses passwords, and is blocked. `tighter` is a shadow limit, and refuses nobody.
  System     A crowd comes every 25 seconds. It waits in the queue, and the paying client goes first.
  Clients    Pick {ABUSER}, and reset it.
  Accounts   initech runs out of calls. Add credits, and it is served again.

In another terminal:

  # See the rate headers, as a stranger and as a paying client
  curl -i http://{gateway}/hello
  curl -i -H 'x-api-key: {key}' http://{gateway}/hello
  # Use up your allowance: about 10 pass, then 429
  for i in $(seq 15); do curl -s -o /dev/null -w '%{{http_code}} ' http://{gateway}/hello; done
  # See which limits a request meets, and why
  {program} explain -c {policy} -X POST /login
  # Reset your own counters, and see what each account owes
  {program} counters reset ip=127.0.0.1 -c {policy}
  {program} usage -c {policy}

Change a rate in the policy and save it: it applies at once. Ctrl-C stops the demo.
"
    )
}

fn for_shell(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).map_or_else(|_| path.to_string(), Into::into)
}
