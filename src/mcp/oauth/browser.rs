//! The user's part of a sign-in: opening the browser, and catching its redirect on loopback.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use url::Url;

use crate::context::{Context, Platform};
use crate::model::identity;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
/// Browsers open spare connections and send nothing on them.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Callback {
    pub uri: String,
    listener: TcpListener,
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}

impl Callback {
    pub async fn listen(uri: Option<&str>) -> Result<Self> {
        let mut url = Url::parse(uri.unwrap_or("http://127.0.0.1:0/callback"))
            .context("`oauth.redirect_uri` is not a URL")?;
        ensure!(
            identity::host(url.as_str()) == "localhost" && url.scheme() == "http",
            "`oauth.redirect_uri` must be an http:// address on this machine"
        );
        let host = if url.host_str() == Some("[::1]") {
            "::1"
        } else {
            "127.0.0.1"
        };
        let listener = TcpListener::bind((host, url.port().unwrap_or(80)))
            .await
            .with_context(|| format!("cannot listen on {url}"))?;
        let _ = url.set_port(Some(listener.local_addr()?.port()));
        Ok(Self {
            uri: url.into(),
            listener,
        })
    }

    /// The URL that the browser is sent back to. A request without the `state` of `asked` is somebody else's.
    pub async fn wait(&self, asked: &str) -> Result<String> {
        let state = parameter(&Url::parse(asked)?, "state");
        loop {
            let (mut stream, _) = self.listener.accept().await?;
            let mut line = String::new();
            let _ = tokio::time::timeout(
                REQUEST_TIMEOUT,
                BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line),
            )
            .await;
            let url = line
                .split(' ')
                .nth(1)
                .and_then(|target| Url::parse(&self.uri).ok()?.join(target).ok())
                .filter(|url| parameter(url, "state") == state);
            let (status, text) = if url.is_some() {
                ("200 OK", "You can close this tab and go back to mcpsmgr.")
            } else {
                ("404 Not Found", "")
            };
            let reply = format!(
                "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{text}",
                text.len()
            );
            let _ = stream.write_all(reply.as_bytes()).await;
            match url.map(|url| (parameter(&url, "error"), url)) {
                Some((Some(error), _)) => bail!("the sign-in was refused: {error}"),
                Some((None, url)) => return Ok(url.into()),
                None => {}
            }
        }
    }
}

/// The address is printed too, for a machine with no browser.
pub fn open(context: &Context, server: &str, address: &str, launches: bool) -> Result<()> {
    // The server chose it, and the system would hand any other scheme to some other program.
    let url = Url::parse(address)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .context("the sign-in address is not a web address")?;
    eprintln!("To sign in to `{server}`, open:\n  {url}");
    let opener = context.var("BROWSER").unwrap_or(match context.platform {
        Platform::Linux => "xdg-open",
        Platform::Macos => "open",
        Platform::Windows => "rundll32 url.dll,FileProtocolHandler",
    });
    if let Some([program, args @ ..]) = shlex::split(opener).filter(|_| launches).as_deref() {
        let browser = Command::new(program)
            .args(args)
            .arg(url.as_str())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        std::thread::spawn(move || browser.and_then(|mut browser| browser.wait()));
    }
    Ok(())
}

/// `90`, `90s`, `2m` or `1h`.
pub fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
        .iter()
        .find_map(|(end, unit)| Some((text.strip_suffix(end)?, *unit)))
        .unwrap_or((text, 1.0));
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok()
}
