//! Headless Chromium, by WebDriver.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Rest, free_port, install, wait_for};

const QUIET: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    session: Rest,
    _driver: Process,
    _directory: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub fn start() -> Result<Self> {
        let (directory, port) = (install::scratch()?, free_port()?);
        let driver = Process::start(
            "chromedriver",
            Command::new("chromedriver").arg(format!("--port={port}")),
            &directory.path().join("log"),
        );
        let mut driver =
            driver.context("install Chromium and its driver. On Debian: apt-get install chromium chromium-driver")?;
        let rest = Rest::new(port);
        driver.wait_until_ready(|| rest.get("/status").map(drop))?;
        let mut arguments = Vec::from(QUIET.map(str::to_owned));
        arguments.extend([
            "--window-size=1280,1000".into(),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into(),
        ]);
        arguments.push(format!("--user-data-dir={}", directory.path().join("profile").display()));
        // It does not start as root otherwise.
        arguments.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = rest.call("POST", "/session", &json!({"capabilities": {"alwaysMatch": wanted}}))?;
        let id = session["value"]["sessionId"].as_str().context("no session")?;
        Ok(Self { session: Rest::at(&format!("{}/session/{id}", rest.url)), _driver: driver, _directory: directory })
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        Ok(self.session.call("POST", path, &body)?["value"].take())
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).map(drop)
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until what `selector` finds shows all of `words`, and returns its text.
    pub fn wait_for_text(&self, selector: &str, words: &[&str]) -> Result<String> {
        wait_for(&format!("{words:?} in {selector}"), || {
            let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)))?;
            let text = text.as_str().unwrap_or_default();
            ensure!(words.iter().all(|word| text.contains(word)), "it shows {text}");
            Ok(text.to_owned())
        })
    }

    /// Presses each in turn, wherever the focus is.
    pub fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]}))
            .map(drop)
    }

    /// Presses Tab until the focus is on the link or button with this text, or the field with this label.
    pub fn tab_to(&self, label: &str) -> Result<()> {
        let focused = "(e => (e.labels?.[0]?.firstChild ?? e).textContent)(document.activeElement)";
        wait_for(&format!("Tab to reach {label}"), || {
            self.press(Self::TAB)?;
            ensure!(self.evaluate(focused)? == label, "the page shows {}", self.evaluate("document.body.innerText")?);
            Ok(())
        })
    }

    pub fn activate(&self, label: &str) -> Result<()> {
        self.tab_to(label).and_then(|()| self.press(Self::ENTER))
    }

    /// Tabbing into a field selects its text, which this then replaces.
    pub fn fill(&self, label: &str, text: &str) -> Result<()> {
        self.tab_to(label).and_then(|()| self.press(text))
    }

    pub fn accept_dialogue(&self) -> Result<()> {
        wait_for("a dialogue", || self.post("/alert/accept", json!({})).map(drop))
    }

    pub fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": features})).map(drop)
    }

    pub fn screenshot(&self, path: &Path) -> Result<()> {
        let image = self.session.get("/screenshot")?;
        Ok(fs::write(path, base64::prelude::BASE64_STANDARD.decode(image["value"].as_str().context("no image")?)?)?)
    }

    /// What scripts have thrown, and what the page's policy has blocked.
    pub fn errors(&self) -> Result<Vec<Value>> {
        let entries = self.post("/se/log", json!({"type": "browser"}))?;
        Ok(entries.as_array().into_iter().flatten().filter(|entry| entry["source"] != "network").cloned().collect())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.session.send("DELETE", "", b"");
    }
}
