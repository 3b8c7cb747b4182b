//! The URL parameters and certificates that PostgreSQL's own clients accept.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use tidegate_ledger::{Database, Ledger, Options};
use tidegate_testbed::Postgres;

/// Each case is a URL and a part of the expected error, or `None` if the URL must connect.
async fn assert_connections(cases: &[(String, Option<&str>)]) {
    for (url, expected) in cases {
        match (Ledger::open(Options::new(Database::Postgres(url.clone()))).await, expected) {
            (Ok(ledger), None) => ledger.close().await.unwrap(),
            (Err(error), Some(expected)) if error.to_string().contains(expected) => {}
            (result, _) => panic!("{url}: {result:?}"),
        }
    }
}

/// Certificates made by `openssl` with its defaults, so with a common name and no alternative names.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("ca.ext"), "basicConstraints = critical, CA:TRUE").unwrap();
        fs::write(directory.path().join("leaf.ext"), "basicConstraints = CA:FALSE").unwrap();
        Self(directory)
    }

    fn run_openssl(&self, arguments: &str) {
        let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn create_self_signed(&self, name: &str, common_name: &str) {
        self.run_openssl(&format!(
            "req -new -x509 -nodes -text -out {name}.crt -keyout {name}.key -subj /CN={common_name}"
        ));
    }

    /// Without `-extfile` in `options`, OpenSSL before 3.2 writes X.509 version 1.
    fn create_signed(&self, name: &str, common_name: &str, issuer: &str, options: &str) {
        self.run_openssl(&format!(
            "req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -out {name}.csr -keyout {name}.key \
             -subj /CN={common_name}"
        ));
        self.run_openssl(&format!(
            "x509 -req -in {name}.csr -text -CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial \
             -out {name}.crt {options}"
        ));
    }

    fn get_path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// Makes the server present `chain`, and accept only TLS connections that authenticate by `method`.
    fn install(&self, server: &mut Postgres, chain: &[&str], method: &str, settings: &str) {
        let read_file = |file: String| fs::read_to_string(self.get_path(&file)).unwrap();
        server.reconfigure(&[
            ("server.crt", &String::from_iter(chain.iter().map(|name| read_file(format!("{name}.crt"))))),
            ("server.key", &read_file(format!("{}.key", chain[0]))),
            ("root.crt", &read_file("root.crt".into())),
            ("postgresql.auto.conf", &format!("ssl = on\nssl_ca_file = 'root.crt'\n{settings}")),
            ("pg_hba.conf", &format!("local all all trust\nhostssl all all 127.0.0.1/32 {method}")),
        ]);
    }

    /// A URL that reaches `server` under the name `host`, and verifies it against the certificate `root`.
    fn build_url(&self, server: &Postgres, host: &str, mode: &str, root: &str) -> String {
        let (url, root) = (server.url().replace("127.0.0.1", host), self.get_path(&format!("{root}.crt")));
        format!("{url}?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={root}")
    }
}

#[tokio::test]
async fn a_self_signed_server_certificate_is_its_own_root() {
    let (certificates, mut server) = (Certificates::new(), Postgres::start());
    certificates.create_self_signed("root", "db.test");
    certificates.create_self_signed("other", "db.test");
    certificates.install(&mut server, &["root"], "scram-sha-256", "");
    let build_url = |host, mode, root| certificates.build_url(&server, host, mode, root);
    assert_connections(&[
        (build_url("db.test", "verify-full", "root"), None),
        (build_url("wrong.test", "verify-ca", "root"), None),
        (build_url("wrong.test", "verify-full", "root"), Some("not valid for name")),
        (build_url("db.test", "verify-full", "other"), Some("sslrootcert")),
    ])
    .await;
}

#[tokio::test]
async fn a_chain_with_a_version_1_certificate_is_verified() {
    let (certificates, mut server) = (Certificates::new(), Postgres::start());
    certificates.create_self_signed("root", "root.test");
    certificates.create_self_signed("other", "root.test");
    certificates.create_signed("intermediate", "intermediate.test", "root", "-extfile ca.ext");
    certificates.create_signed("leaf", "leaf.test", "root", "-extfile leaf.ext");
    certificates.create_signed("direct", "db.test", "root", "");
    certificates.create_signed("indirect", "*.test", "intermediate", "");
    certificates.create_signed("expired", "db.test", "root", "-days 0");
    certificates.create_signed("by-leaf", "db.test", "leaf", "");
    for (chain, settings, expected) in [
        (&["direct"][..], "", None),
        (&["indirect", "intermediate"], "ssl_max_protocol_version = 'TLSv1.2'", None),
        (&["by-leaf", "leaf"], "", Some("invalid peer certificate")),
        (&["expired"], "", Some("invalid peer certificate")),
    ] {
        certificates.install(&mut server, chain, "scram-sha-256", settings);
        let build_url = |host, root| certificates.build_url(&server, host, "verify-full", root);
        assert_connections(&[
            (server.url(), None),
            (build_url("db.test", "root"), expected),
            (build_url("a.db.test", "root"), Some("invalid peer certificate")),
            (build_url("db.test", "other"), Some("invalid peer certificate")),
        ])
        .await;
    }
}

#[tokio::test]
async fn a_client_certificate_authenticates() {
    let (certificates, mut server) = (Certificates::new(), Postgres::start());
    certificates.create_self_signed("root", "db.test");
    certificates.create_signed("client", "tidegate", "root", "");
    certificates.install(&mut server, &["root"], "cert", "");
    let [certificate, key, other_key] =
        ["client.crt", "client.key", "root.key"].map(|file| certificates.get_path(file));
    let url = format!("postgres://tidegate@127.0.0.1:{}/postgres?sslmode=require", server.port());
    assert_connections(&[
        (format!("{url}&sslcert={certificate}&sslkey={key}"), None),
        (url.clone(), Some("client certificate")),
        (format!("{url}&sslcert={certificate}"), Some("sslkey")),
        (format!("{url}&sslcert={certificate}&sslkey={certificate}"), Some("sslkey")),
        (format!("{url}&sslcert={certificate}&sslkey={other_key}"), Some("sslkey")),
    ])
    .await;
}

#[tokio::test]
async fn libpq_parameters_are_accepted() {
    let server = Postgres::start();
    let (url, port, password) = (server.url(), server.port(), Postgres::PASSWORD);
    let urls = [
        format!("{url}?target_session_attrs=primary&keepalives_count=3&keepalives_idle=30"),
        format!("{url}?gssencmode=disable&client_encoding=UTF8&sslcompression=0&sslsni=0&connect_timeout="),
        format!("{url}?fallback_application_name=it's%20%5C&application_name=ann@host"),
        format!("{url}?ssl_min_protocol_version=TLSv1.3&options=-c%20search_path%3Dpublic"),
        format!("postgres://tidegate:{password}@127.0.0.1/postgres?port={port}"),
        format!("postgresql:///postgres?hostaddr=127.0.0.1&port={port}&user=tidegate&password={password}"),
    ];
    assert_connections(&urls.map(|url| (url, None))).await;
}

#[test]
fn an_error_names_the_parameter_and_no_secret() {
    let get_error = |query: &str| {
        let url = format!("postgres://ann:hunter2@127.0.0.1/db?{query}");
        let error = Database::Postgres(url).check().unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
        error
    };
    for query in [
        "keepalives_count=many",
        "target_session_attrs=standby",
        "gssencmode=require",
        "sslpassword=hunter2",
        "sslcrl=revoked.pem",
        "service=main",
        "port=1,2",
        "pool_size=5",
        "connect_timeout",
    ] {
        let (error, name) = (get_error(query), query.split('=').next().unwrap());
        assert!(error.contains(&format!("`{name}`")) && !error.contains("percent-encode"), "{error}");
    }
    assert!(get_error("password=a&hunter2=b").contains("percent-encode"));
}

#[tokio::test]
async fn a_remote_server_is_verified_unless_sslmode_is_set() {
    // The wildcard address reaches this machine, but it is not a loopback address.
    let (plain, secured) = (Postgres::start(), Postgres::secured());
    let [plain_url, secured_url] =
        [&plain, &secured].map(|server| server.url().replace("127.0.0.1", "0.0.0.0"));
    assert_connections(&[
        (plain_url.clone(), Some("`sslmode=prefer`")),
        (secured_url.clone(), Some("`sslrootcert`")),
        (format!("{plain_url}?sslmode=prefer"), None),
        (format!("{secured_url}?sslmode=require"), None),
    ])
    .await;
}
