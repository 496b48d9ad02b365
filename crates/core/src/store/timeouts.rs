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
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The client does not report upload progress, so an upload gets the time that it would need at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 10_000;

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    /// The total bytes of the uploads in progress, which share the bandwidth.
    uploading: AtomicU64,
}

impl Timeouts {
    pub(super) async fn send(&self, client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let upload = Upload { bytes: request.body().content_length() as u64, total: &self.uploading };
        let sharing = upload.total.fetch_add(upload.bytes, Relaxed) + upload.bytes;
        let limit =
            IDLE_TIMEOUT + Duration::from_secs(if upload.bytes == 0 { 0 } else { sharing / SLOWEST_BYTES_PER_SECOND });
        let response = timeout(limit, client.execute(request)).await.map_err(|_| timed_out())??;
        Ok(response.map(|body| HttpResponseBody::new(Download { body, idle_timer: None })))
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
    idle_timer: Option<Pin<Box<Sleep>>>,
}

impl Body for Download {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.idle_timer = None;
            return Poll::Ready(frame);
        }
        ready!(self.idle_timer.get_or_insert_with(|| Box::pin(sleep(IDLE_TIMEOUT))).as_mut().poll(context));
        Poll::Ready(Some(Err(timed_out())))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn timed_out() -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(io::ErrorKind::TimedOut, "the store stopped answering"))
}
