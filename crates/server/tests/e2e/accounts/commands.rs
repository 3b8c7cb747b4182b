//! `tidegate accounts`, `keys`, `credits`, `usage` and `cache`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{POLICY, Shop, columns, text, tidegate};
use crate::support::{Authority, ReservedPort, Tidegate, Upstream, curl, full};

fn parsed(output: &str) -> Value {
    serde_json::from_str(output).unwrap()
}

#[tokio::test]
async fn an_operator_needs_nothing_but_the_commands() {
    let shop = Shop::open(POLICY).await;
    assert_eq!(
        shop.prints("accounts set acme --plan pro --name 東京").await,
        "ID    NAME  PLAN  BILLING DAY  DISABLED  SOURCE\nacme  東京  pro   1            false     database\n"
    );
    let key = shop.prints("keys create acme --name ci --scopes read,write").await;
    for _ in 0..2 {
        shop.prints("credits add acme calls 3 --idempotency-key order-1").await;
    }
    assert_eq!(shop.calls(key.trim(), "/edit", 3).await, [200; 3]);
    assert_eq!(shop.prints("credits show acme --csv").await, "quota,balance\ncalls,2\n");
    assert_eq!(shop.prints("credits history acme").await.lines().count(), 2);
    assert!(shop.prints("accounts quotas acme --csv").await.contains("\ncalls,2,3,2,,bill,"));

    let id = text(&parsed(&shop.prints("keys list acme --json").await)["keys"][0]["id"]);
    let next = parsed(&shop.prints(&format!("keys rotate {id} --overlap 1h --json")).await);
    assert!(shop.prints(&format!("keys revoke {id}")).await.contains("revoked"));
    assert_eq!((shop.status(key.trim()).await, shop.status(&text(&next["key"])).await), (401, 200));
    for (command, status) in [("disable", 401), ("enable", 200), ("delete", 401)] {
        shop.prints(&format!("accounts {command} acme")).await;
        assert_eq!(shop.status(&text(&next["key"])).await, status);
    }
    assert_eq!(shop.command(&["accounts", "disable", "acne"], "").await.code, 1);
    assert_eq!(shop.command(&["usage", "--month", "13"], "").await.code, 2);
    assert_eq!(shop.prints("accounts list --json").await, "{\"accounts\":[]}\n");
    assert_eq!(shop.prints("usage --month 2001-12 --json").await, "{\"usage\":[]}\n");
}

#[tokio::test]
async fn a_month_of_usage_is_the_month_in_the_quotas_time_zone() {
    let quotas = "calls: 5/month, west: {included: 5/month, timezone: America/Lima}";
    let shop = Shop::open(&format!("timezone: Asia/Tokyo\nplans: {{free: }}\nquotas: {{{quotas}}}")).await;
    assert_eq!(shop.status(&shop.sign_up("acme", "free").await).await, 200);
    for (quota, zone) in [("calls", "Asia/Tokyo"), ("west", "America/Lima")] {
        let all = shop.prints(&format!("usage --quota {quota} --json")).await;
        let start: jiff::Timestamp = text(&parsed(&all)["usage"][0]["period_start"]).parse().unwrap();
        let month = start.in_tz(zone).unwrap().strftime("%Y-%m").to_string();
        assert_eq!(shop.prints(&format!("usage --quota {quota} --month {month} --json")).await, all);
    }
    let unclear = shop.send("GET /v1/usage?month=2030-01", "").await;
    assert!(unclear.status() == 400 && unclear.text().contains("several time zones"), "{}", unclear.text());
}

#[tokio::test]
async fn a_key_made_offline_works_from_the_policy_file() {
    let made = parsed(&tidegate(&["keys", "generate", "--json"], &[], "").await.output);
    let (key, digest) = (text(&made["key"]), text(&made["digest"]));
    assert_eq!(tidegate(&["keys", "digest"], &[], &format!("\u{feff}{key}\r\n")).await.output.trim(), digest);
    assert_eq!(
        tidegate(&["keys", "digest"], &[], "abc").await.output,
        "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\n"
    );
    for wrong in ["", "two\nkeys", &digest] {
        assert_eq!(tidegate(&["keys", "digest"], &[], wrong).await.code, 1);
    }
    let shop =
        Shop::open(&format!("accounts: {{acme: {{keys: '{digest}'}}}}\nroutes: [{{auth: required}}]")).await;
    assert_eq!((shop.status(&key).await, shop.status("another").await), (200, 401));
    assert!(shop.prints("keys list acme").await.contains(&digest[7..19]));
}

#[tokio::test]
async fn long_lists_arrive_whole() {
    const COUNT: usize = 2100;
    let shop = Shop::open(&format!("{POLICY}accounts: {{c1000x: {{plan: free}}}}")).await;
    let rows: String = (0..COUNT).map(|number| format!("c{number:04};old-key-{number};free\r\n")).collect();
    let imported =
        shop.command(&["keys", "import", "-"], &format!("\u{feff}Account;Key;Plan\r\n{rows}")).await;
    assert_eq!(imported.errors, "imported 2,100 keys of 2,100 accounts\n");
    let again =
        shop.command(&["keys", "import", "-"], "account,key\n\nnew,brand-new\nc0007,old-key-7\n").await;
    assert!(again.code == 1 && again.errors.contains("the key on line 4 is already known"), "{again:?}");
    let mut wire = shop.gateway.connect().await;
    for number in 0..COUNT {
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\nX-API-Key: old-key-{number}\r\n\r\n");
        assert_eq!(wire.exchange(request).await.status(), 200);
    }

    let mut ids: Vec<_> = (0..COUNT).map(|number| [format!("c{number:04}")]).collect();
    for usage in [shop.get("/v1/usage").await, parsed(&shop.prints("usage --json").await)] {
        assert_eq!(columns(&usage["usage"], "account"), json!(ids));
    }
    assert_eq!(shop.send("GET /v1/usage?format=csv", "").await.text(), shop.prints("usage --csv").await);
    let url = format!("{}/v1/usage?format=csv", shop.admin);
    assert_eq!(curl(&["--http1.0", "-H", "Authorization: Bearer sesame", &url]).await.status(), 400);

    ids.insert(1001, ["c1000x".into()]);
    for accounts in [shop.get("/v1/accounts").await, parsed(&shop.prints("accounts list --json").await)] {
        assert_eq!(columns(&accounts["accounts"], "id"), json!(ids));
    }
    let first = shop.get("/v1/accounts?prefix=c1000&limit=1").await;
    let last = shop.get(&format!("/v1/accounts?prefix=c1000&limit=1&after={}", text(&first["next"]))).await;
    assert_eq!((columns(&last["accounts"], "id"), &last["next"]), (json!([["c1000x"]]), &Value::Null));
}

#[tokio::test]
async fn text_stays_text_in_a_spreadsheet_and_a_terminal() {
    let shop = Shop::open(&format!("{POLICY}region: \"\\e[2J\\x9b\"")).await;
    for account in ["%3DSUM(1,2)", "a;@b", "-1"] {
        shop.status(&shop.sign_up(account, "free").await).await;
    }
    for csv in
        [shop.prints("usage --csv").await, shop.send("GET /v1/usage?format=csv", "").await.text().into()]
    {
        let accounts: Vec<_> = csv.lines().skip(1).map(|line| line.split_once(",calls").unwrap().0).collect();
        assert_eq!(accounts, ["'-1", "\"'=SUM(1,2)\"", "a;'@b"]);
    }
    for format in ["", " --csv", " --json"] {
        let output = shop.prints(&format!("usage --by region{format}")).await;
        assert!(output.contains("\\u001b[2J\\u009b"), "{output}");
    }
    let refused = shop.command(&["accounts", "set", "a", "--plan", "\x1b[2J"], "").await;
    assert!(refused.code == 1 && !refused.errors.contains('\x1b'));
}

#[tokio::test]
async fn a_purge_sends_the_next_request_to_the_upstream() {
    static FETCHES: AtomicUsize = AtomicUsize::new(0);
    let upstream = Upstream::with(async |_| {
        FETCHES.fetch_add(1, Relaxed);
        http::Response::builder().header("cache-control", "max-age=3600").body(full("page")).unwrap()
    })
    .await;
    let policy = "admin: {listen: 127.0.0.1:0, token: t}\nroutes: [{name: all, cache: true}]";
    let gateway = Tidegate::before(&upstream.url, policy).await;
    let admin = gateway.listener("admin", 0).await.to_string();
    for (selection, printed) in [
        ("/a/1", "1 response"),
        ("--prefix=/a", "2 responses"),
        ("--route=all", "3 responses"),
        ("--all", "3 responses"),
    ] {
        for path in ["/a/1", "/a/2", "/b"] {
            gateway.get(path).await;
        }
        let arguments = ["cache", "purge", selection, "--admin", &admin];
        let outcome = tidegate(&arguments, &[("TIDEGATE_ADMIN_TOKEN", "t")], "").await;
        assert_eq!(outcome.output, format!("purged {printed}\n"), "{outcome:?}");
    }
    assert_eq!(FETCHES.load(Relaxed), 3 + 1 + 2 + 3);
}

#[tokio::test]
async fn the_environment_can_name_the_node_and_a_wrong_token_is_called_so() {
    let shop = Shop::open(POLICY).await;
    for (url, token, code, words) in [
        (&*shop.admin, &*shop.token, 0, ""),
        (&shop.admin, "wrong", 1, "The token is not that node's"),
        ("ftp://", &shop.token, 2, "invalid value for TIDEGATE_ADMIN_URL"),
    ] {
        let variables = [("TIDEGATE_ADMIN_URL", url), ("TIDEGATE_ADMIN_TOKEN", token)];
        let outcome = tidegate(&["accounts", "list"], &variables, "").await;
        assert!(outcome.code == code && outcome.errors.contains(words), "{outcome:?}");
    }
}

#[tokio::test]
async fn https_is_verified_and_loopback_takes_no_proxy() {
    let (shop, authority, proxy) = (Shop::open(POLICY).await, Authority::new(), ReservedPort::new());
    let acceptor = TlsAcceptor::from(Arc::new(authority.server("localhost", &["http/1.1"], None)));
    let (front, admin) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), shop.gateway.listener("admin", 0).await);
    let url = format!("https://localhost:{}", front.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((client, _)) = front.accept().await {
            let Ok(mut client) = acceptor.accept(client).await else { continue };
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(admin).await.unwrap())
                .await
                .ok();
        }
    });
    let (roots, proxy) = (shop.gateway.folder.path().join("roots.pem"), proxy.url());
    let variables = [
        ("TIDEGATE_ADMIN_TOKEN", "sesame"),
        ("ALL_PROXY", &proxy),
        ("SSL_CERT_FILE", roots.to_str().unwrap()),
    ];
    for (trusted, url, code) in
        [(&authority, &url, 0), (&Authority::new(), &url, 1), (&authority, &shop.admin, 0)]
    {
        std::fs::copy(&trusted.file, &roots).unwrap();
        let outcome = tidegate(&["accounts", "list", "--admin", url], &variables, "").await;
        assert_eq!(outcome.code, code, "{outcome:?}");
    }
}
