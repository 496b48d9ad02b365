//! Time limits that end a request which has stalled, and spare one which is only slow.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody};
use tokio::time::{Sleep, sleep, timeout};

/// The longest wait for a reply to begin, and for each further part of it.
const SILENCE: Duration = Duration::from_secs(30);
/// The client does not show an upload's progress, so it is given the time that a line this slow would need.
const SLOWEST_BYTES_PER_SECOND: u64 = 10_000;

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    /// The bytes of all uploads under way, which share the line.
    uploading: AtomicU64,
}

impl Timeouts {
    pub(super) async fn send(&self, client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let upload = Upload { bytes: request.body().content_length() as u64, total: &self.uploading };
        let sharing = upload.total.fetch_add(upload.bytes, Relaxed) + upload.bytes;
        let limit =
            SILENCE + Duration::from_secs(if upload.bytes == 0 { 0 } else { sharing / SLOWEST_BYTES_PER_SECOND });
        let response = timeout(limit, client.execute(request)).await.map_err(|_| timed_out())??;
        Ok(response.map(|body| HttpResponseBody::new(Download { body, silence: None })))
    }
}

struct Upload<'a> {
    bytes: u64,
    total: &'a AtomicU64,
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

struct Download {
    body: HttpResponseBody,
    silence: Option<Pin<Box<Sleep>>>,
}

impl Body for Download {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.silence = None;
            return Poll::Ready(frame);
        }
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(SILENCE))).as_mut().poll(context));
        Poll::Ready(Some(Err(timed_out())))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn timed_out() -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(io::ErrorKind::TimedOut, "the store stopped answering"))
}
