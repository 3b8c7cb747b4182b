//! Headless Chromium, driven with real mouse and keyboard events through its DevTools protocol.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::support::{PATIENCE, chromium, curl, eventually, soon};

pub(super) struct Tab {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    calls: u64,
    /// Exceptions, and whatever else reached the console.
    pub(super) complaints: Vec<String>,
    /// The method and URL of each request.
    pub(super) requests: Vec<(String, String)>,
    _process: Child,
    _profile: TempDir,
}

impl Tab {
    pub(super) async fn open(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = chromium(&profile);
        command.args(["--remote-debugging-port=0", "--window-size=1280,1000", "about:blank"]);
        let process = command.stderr(Stdio::null()).spawn().expect("cannot run chromium");

        let mut address = None;
        eventually("Chromium's first tab", async || {
            let written =
                std::fs::read_to_string(profile.path().join("DevToolsActivePort")).unwrap_or_default();
            let Some((port, _)) = written.split_once('\n') else { return false };
            let list = curl(&[&format!("http://127.0.0.1:{port}/json/list")]).await;
            let targets: Vec<Value> = serde_json::from_slice(&list.body).unwrap();
            let page = targets.iter().find(|target| target["type"] == "page");
            address = page.and_then(|page| page["webSocketDebuggerUrl"].as_str()).map(str::to_owned);
            address.is_some()
        })
        .await;
        let (socket, _) = connect_async(address.unwrap()).await.unwrap();
        let (complaints, requests) = Default::default();
        let mut tab = Self { socket, calls: 0, complaints, requests, _process: process, _profile: profile };
        for method in ["Runtime.enable", "Log.enable", "Network.enable"] {
            tab.call(method, json!({})).await;
        }
        tab.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        tab.call("Page.navigate", json!({"url": url})).await;
        tab
    }

    /// Null if the call fails, as one does while a page is being replaced.
    pub(super) async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let call = json!({"id": self.calls, "method": method, "params": params});
        self.socket.send(Message::text(call.to_string())).await.unwrap();
        loop {
            let message = soon(method, self.socket.next()).await.unwrap().unwrap();
            let mut message: Value = serde_json::from_slice(&message.into_data()).unwrap();
            let event = &message["params"];
            match message["method"].as_str() {
                None => return message["result"].take(),
                Some("Network.requestWillBeSent") => {
                    let part = |name| event["request"][name].as_str().unwrap().to_owned();
                    self.requests.push((part("method"), part("url")));
                }
                Some("Log.entryAdded") if event["entry"]["level"] == "verbose" => {}
                Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded") => {
                    self.complaints.push(event.to_string());
                }
                Some(_) => {}
            }
        }
    }

    /// Null if it throws.
    pub(super) async fn value(&mut self, expression: &str) -> Value {
        let answer =
            self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await;
        if answer["exceptionDetails"].is_null() { answer["result"]["value"].clone() } else { Value::Null }
    }

    /// Waits for a value other than null and false.
    pub(super) async fn until(&mut self, expression: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match self.value(expression).await {
                Value::Null | Value::Bool(false) => sleep(Duration::from_millis(50)).await,
                value => return value,
            }
        }
        let page = self.value("document.body.innerText").await;
        panic!("gave up waiting for {expression}\npage: {page}\nconsole: {:?}", self.complaints);
    }

    pub(super) async fn shows(&mut self, selector: &str, text: &str) {
        self.until(&format!("{} !== undefined", find(selector, text))).await;
    }

    pub(super) async fn lacks(&mut self, selector: &str, text: &str) {
        self.until(&format!("{} === undefined", find(selector, text))).await;
    }

    pub(super) async fn click(&mut self, selector: &str, text: &str) {
        self.click_times(selector, text, 1).await;
    }

    /// Two times is a double click.
    pub(super) async fn click_times(&mut self, selector: &str, text: &str, times: u8) {
        let (x, y) = self.point_at(selector, text).await;
        for count in 1..=times {
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count});
                self.call("Input.dispatchMouseEvent", event).await;
            }
        }
    }

    /// Moves the mouse to the middle of an element, once nothing covers that.
    pub(super) async fn point_at(&mut self, selector: &str, text: &str) -> (f64, f64) {
        let middle = "(element => {
            element.scrollIntoView({block: 'center'});
            const box = element.getClientRects()[0], [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
            return element.contains(document.elementFromPoint(x, y)) && [x, y];
        })";
        let point = self.until(&format!("{middle}({})", find(selector, text))).await;
        let (x, y) = serde_json::from_value(point).unwrap();
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": x, "y": y})).await;
        (x, y)
    }

    /// Types over whatever a field holds.
    pub(super) async fn fill(&mut self, selector: &str, text: &str) {
        self.click_times(selector, "", 3).await;
        self.type_text(text).await;
    }

    pub(super) async fn type_text(&mut self, text: &str) {
        for letter in text.chars() {
            self.call("Input.dispatchKeyEvent", json!({"type": "char", "text": letter})).await;
        }
    }

    pub(super) async fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "Home" => (36, ""),
            other => panic!("no key code is known for {other}"),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }
}

/// An expression for the first such element that has `text` in it.
fn find(selector: &str, text: &str) -> String {
    format!(
        "[...document.querySelectorAll({})].find(it => it.textContent.includes({}))",
        json!(selector),
        json!(text)
    )
}
