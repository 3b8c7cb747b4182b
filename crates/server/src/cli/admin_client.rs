//! Finding and calling a node's admin API.

use std::collections::VecDeque;
use std::env;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use clap::Args;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidegate::Policy;
use tidegate::words::printable;

use super::WrongUsage;
use crate::admin::{self, TOKEN_VARIABLE};
use crate::runtime;

const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);
const URL_VARIABLE: &str = "TIDEGATE_ADMIN_URL";
const PAGE: &str = "2000";
const WRONG_TOKEN: &str = "The token is not that node's, or that is not its admin listener. \
    A node that was given no token printed one as it started.";
pub(super) const STRANGER: &str = "the answer is not from Tidegate's admin API";

#[derive(Debug, Args)]
pub(super) struct AdminClient {
    /// The admin listener [default: the policy's, TIDEGATE_ADMIN_URL, or http://127.0.0.1:9090]
    #[arg(long, value_name = "URL", global = true)]
    admin: Vec<String>,

    /// A policy to take the admin address and token from. Otherwise the token is TIDEGATE_ADMIN_TOKEN
    #[arg(short, long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,

    /// Another variable that holds the token: one for all addresses, or one for each in their order
    #[arg(long, value_name = "NAME", global = true)]
    token_env: Vec<String>,
}

impl AdminClient {
    /// The body of a successful answer.
    pub(super) fn call(&self, method: Method, target: &str) -> anyhow::Result<Bytes> {
        self.with(async |node| node.send(method, target, None).await)
    }

    /// Runs a command against the one node that the flags name.
    pub(super) fn with<T>(&self, command: impl AsyncFnOnce(&Node) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let [node] = &self.nodes()?[..] else {
            bail!(WrongUsage("only `tidegate usage` takes several admin addresses".into()));
        };
        runtime::block_on(command(node))?
    }

    pub(super) fn nodes(&self) -> anyhow::Result<Vec<Node>> {
        let policy = self.config.as_ref().map(Policy::from_file).transpose()?;
        let mut urls =
            self.admin.iter().map(|url| base_url(url, "'--admin'")).collect::<Result<Vec<_>, _>>()?;
        if urls.is_empty() {
            let written =
                policy.as_ref().and_then(admin::address).map(|address| reachable(address).to_string());
            let url = written.or_else(|| env::var(URL_VARIABLE).ok().filter(|url| !url.is_empty()));
            urls.push(base_url(&url.unwrap_or_else(|| admin::DEFAULT_ADDRESS.to_string()), URL_VARIABLE)?);
        }
        if self.token_env.len() > 1 && self.token_env.len() != urls.len() {
            bail!(WrongUsage("give --token-env once, or once for each --admin".into()));
        }
        let token = |index: usize| match self.token_env.get(index).or(self.token_env.first()) {
            // The name is not repeated, since people put the token in its place.
            Some(name) => env::var(name).ok().filter(|token| !token.trim().is_empty()).ok_or_else(|| {
                WrongUsage("--token-env takes the name of a variable, and that one is not set".into())
            }),
            None => admin::configured_token(policy.as_ref()).ok_or_else(|| {
                WrongUsage(format!(
                    "no admin token; set {TOKEN_VARIABLE}, or name a policy that has one with -c"
                ))
            }),
        };
        urls.iter().enumerate().map(|(index, url)| Node::new(url, token(index)?.trim())).collect()
    }
}

/// One admin listener.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) url: String,
    pub(super) patience: Duration,
    token: String,
    client: Client,
}

impl Node {
    fn new(url: &Url, token: &str) -> anyhow::Result<Self> {
        let client = tidegate_outbound::client_for(url).connect_timeout(TIME_TO_CONNECT);
        let url = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self { url, patience: TIME_TO_ANSWER, token: token.to_owned(), client: client.build()? })
    }

    pub(super) async fn get(&self, target: &str) -> anyhow::Result<Value> {
        self.ask(Method::GET, target).await
    }

    pub(super) async fn ask(&self, method: Method, target: &str) -> anyhow::Result<Value> {
        serde_json::from_slice(&self.send(method, target, None).await?).context(STRANGER)
    }

    pub(super) async fn tell(
        &self,
        method: Method,
        target: &str,
        body: impl Serialize,
    ) -> anyhow::Result<Value> {
        let answer = self.send(method, target, Some(serde_json::to_vec(&body)?)).await?;
        serde_json::from_slice(&answer).context(STRANGER)
    }

    pub(super) async fn send(
        &self,
        method: Method,
        target: &str,
        json: Option<Vec<u8>>,
    ) -> anyhow::Result<Bytes> {
        let request = self.client.request(method, format!("{}{target}", self.url));
        let mut request = request.bearer_auth(&self.token).timeout(self.patience);
        if let Some(json) = json {
            request = request.header(CONTENT_TYPE, "application/json").body(json);
        }
        let answer = async {
            let answer = request.send().await?;
            Ok((answer.status(), answer.bytes().await?))
        };
        // The query may name a client by its key.
        let answer = answer.await.map_err(reqwest::Error::without_url);
        let (status, body) = answer.with_context(|| format!("cannot reach the admin API at {}", self.url))?;
        if !status.is_success() {
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            let detail = match status {
                StatusCode::UNAUTHORIZED => WRONG_TOKEN,
                _ => problem["detail"].as_str().unwrap_or("Is that Tidegate's admin listener?"),
            };
            bail!("{} answered {status}: {}", self.url, printable(detail));
        }
        Ok(body)
    }

    /// The list called `name` in the answers from `path`.
    pub(super) fn rows<T>(&self, path: &str, name: &'static str, query: &[(&str, Option<&str>)]) -> Rows<T> {
        let given = query.iter().filter_map(|(name, value)| Some((*name, (*value)?)));
        let mut query = form_urlencoded::Serializer::new(String::new());
        let target = format!("{path}?{}", query.extend_pairs(given).append_pair("limit", PAGE).finish());
        Rows { node: self.clone(), target, name, page: VecDeque::new(), after: Some(String::new()) }
    }
}

/// A list, read a page at a time.
pub(super) struct Rows<T> {
    node: Node,
    target: String,
    name: &'static str,
    page: VecDeque<T>,
    after: Option<String>,
}

impl<T: DeserializeOwned> Rows<T> {
    pub(super) async fn next(&mut self) -> anyhow::Result<Option<T>> {
        while self.page.is_empty()
            && let Some(after) = self.after.take()
        {
            let after = utf8_percent_encode(&after, NON_ALPHANUMERIC);
            let mut answer = self.node.get(&format!("{}&after={after}", self.target)).await?;
            let mut member = |name| answer.get_mut(name).map(Value::take).context(STRANGER);
            self.page = serde_json::from_value(member(self.name)?).context(STRANGER)?;
            self.after = serde_json::from_value(member("next")?).context(STRANGER)?;
        }
        Ok(self.page.pop_front())
    }
}

/// Such as `/v1/accounts/ID/keys`.
pub(super) fn path(collection: &str, id: &str, rest: &str) -> Result<String, WrongUsage> {
    if matches!(id, "" | "." | "..") {
        return Err(WrongUsage("an id cannot be empty, `.` or `..`".into()));
    }
    Ok(format!("/v1/{collection}/{}{rest}", utf8_percent_encode(id, NON_ALPHANUMERIC)))
}

fn base_url(text: &str, source: &str) -> Result<Url, WrongUsage> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.path() == "/" && !text.contains(['@', '?', '#'])
    };
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    url.ok().filter(is_plain).ok_or_else(|| {
        WrongUsage(format!("invalid value for {source}: expected a URL such as http://127.0.0.1:9090"))
    })
}

/// A listener on every interface is called on loopback.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}
