//! Headless Chromium, driven through the WebDriver API of the `chromedriver` on the PATH.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{Daemon, Scratch, poll};

const FLAGS: [&str; 10] = [
    "--headless",
    "--window-size=1280,900",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    // Chromium looks up its maker's hosts at every start.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Kills the driver and its browser when dropped.
pub struct Browser {
    driver: Child,
    files: Scratch,
    client: reqwest::Client,
    session: String,
}

impl Browser {
    /// Opens the daemon's page.
    pub async fn open(daemon: &Daemon) -> Self {
        Self::open_at(&format!("http://{}/", daemon.address())).await
    }

    pub async fn open_at(url: &str) -> Self {
        // An error only means that another test installed it first.
        let _ = super::tls_provider().install_default();
        let files = Scratch::new();
        let driver = Command::new("chromedriver")
            .arg("--port=0")
            .env("TMPDIR", files.path(""))
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(File::create(files.path("log")).unwrap())
            .spawn()
            .expect("chromedriver is not on the PATH");
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(super::DEADLINE);
        let mut browser = Self { driver, files, client: client.build().unwrap(), session: String::new() };
        let port = poll(async || {
            let log = fs::read_to_string(browser.files.path("log")).unwrap();
            log.split_once("successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok()
        })
        .await;
        browser.session = format!("http://127.0.0.1:{}/session", port.expect("chromedriver did not start"));

        // Chromium refuses to start its sandbox as root. Anyone else keeps it.
        let is_root = fs::metadata(browser.files.path("log")).unwrap().uid() == 0;
        let args: Vec<_> = FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")).collect();
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let session = browser.post("", wanted).await.unwrap();
        browser.session = format!("{}/{}", browser.session, session["sessionId"].as_str().unwrap());
        browser.visit(url).await;
        browser
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await.unwrap();
    }

    /// Waits for the page to open a second tab, and goes on in that.
    pub async fn follow_new_tab(&self) {
        let first = self.get("/window").await;
        let other =
            async || self.get("/window/handles").await.as_array()?.iter().find(|it| **it != first).cloned();
        self.post("/window", json!({"handle": poll(other).await.expect("no tab opened")})).await.unwrap();
    }

    /// The value of a JavaScript expression, in which `arguments[0]` is `argument`.
    pub async fn evaluate(&self, expression: &str, argument: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": [argument]});
        self.post("/execute/sync", script).await.unwrap()
    }

    /// The rendered text of each element that `selector` matches, with one space between words and cells.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let read = r"[...document.querySelectorAll(arguments[0])]
            .map((it) => (it.innerText ?? '').replace(/\s+/g, ' ').trim())";
        serde_json::from_value(self.evaluate(read, selector).await).unwrap()
    }

    /// Waits until an element that `selector` matches shows `fragment`.
    pub async fn shows(&self, selector: &str, fragment: &str) {
        let found = poll(async || self.texts(selector).await.into_iter().find(|it| it.contains(fragment)));
        if found.await.is_none() {
            panic!("{selector} never showed {fragment:?}: {:?}", self.texts("body").await);
        }
    }

    /// Whether all of the first element that `selector` matches is on the screen, with nothing over its middle.
    pub async fn is_in_sight(&self, selector: &str) -> bool {
        let check = "((element, box = element.getBoundingClientRect()) =>
            box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth
            && element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))
        )(document.querySelector(arguments[0]))";
        self.evaluate(check, selector).await == true
    }

    /// Sets the size of the page in CSS pixels, which may be below that of the smallest window.
    pub async fn resize(&self, width: u32, height: u32) {
        let params = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params});
        self.post("/goog/cdp/execute", command).await.unwrap();
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text})).await;
    }

    /// Tries again if the page redraws the element between finding and using it.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        let mut outcome = Ok(Value::Null);
        poll(async || {
            outcome = async {
                let found =
                    self.post("/element", json!({"using": "css selector", "value": selector})).await?;
                let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
                self.post(&format!("/element/{id}/{action}"), body.clone()).await
            }
            .await;
            outcome.is_ok().then_some(())
        })
        .await;
        outcome.unwrap();
    }

    async fn get(&self, path: &str) -> Value {
        Self::send(self.client.get(format!("{}{path}", self.session))).await.unwrap()
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        Self::send(self.client.post(format!("{}{path}", self.session)).body(body.to_string())).await
    }

    async fn send(request: reqwest::RequestBuilder) -> Result<Value, Value> {
        let response = request.send().await.unwrap();
        let succeeded = response.status().is_success();
        let value =
            serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap()["value"].take();
        if succeeded { Ok(value) } else { Err(value) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser is in the driver's process group, and would outlive the driver alone.
        let kill = format!("kill -s KILL -- -{}", self.driver.id());
        let _ = Command::new("sh").args(["-c", &kill]).status();
        let _ = self.driver.wait();
    }
}
