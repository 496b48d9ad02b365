//! The messages that a client is sent.

use bytes::BytesMut;
use futures::{Sink, SinkExt};
use pgwire::api::ClientInfo;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use pgwire::messages::response::{CommandComplete, ReadyForQuery};
use pgwire::messages::startup::ParameterStatus;
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use runlog_core::error::{Error, Result};
use tokio_util::codec::Framed;

use super::copy::CopyFormat;
use super::cursor::Cursor;
use super::query::Column;
use super::refusal::without_nul;
use super::request::Formats;
use super::types::size_of;

fn gone(error: std::io::Error) -> Error {
    Error::unavailable(format!("the client cannot be written to: {error}"))
}

/// A larger row is sent at once.
const BUFFERED_ROW_BYTES: usize = 256 << 10;

pub(super) type Socket = Framed<MaybeTls, PgWireMessageServerCodec<String>>;

impl Client for Socket {
    async fn reply_with_row(&mut self, reply: Reply, bytes: usize) -> Result<()> {
        self.reply(reply).await?;
        if bytes > BUFFERED_ROW_BYTES {
            self.send_buffered().await?;
            *self.write_buffer_mut() = BytesMut::new();
        }
        Ok(())
    }
}

/// A client's socket. What is sent is buffered until the client is told that we are ready, or asks for it.
pub(super) trait Client: ClientInfo + Sink<Reply, Error = std::io::Error> + Unpin {
    async fn reply(&mut self, reply: Reply) -> Result<()> {
        self.feed(reply).await.map_err(gone)
    }

    /// A row counts against its caller's share only until the next is asked for. So when this returns, a large one has
    /// been sent, and the room that it took in the buffer is free.
    async fn reply_with_row(&mut self, reply: Reply, bytes: usize) -> Result<()>;

    async fn send_buffered(&mut self) -> Result<()> {
        self.flush().await.map_err(gone)
    }

    async fn ready(&mut self) -> Result<()> {
        self.reply(Reply::ReadyForQuery(ReadyForQuery::new(self.transaction_status()))).await?;
        self.send_buffered().await
    }

    async fn report(&mut self, name: &str, value: &str) -> Result<()> {
        self.reply(Reply::ParameterStatus(ParameterStatus::new(name.to_owned(), value.to_owned()))).await
    }

    async fn complete(&mut self, tag: String) -> Result<()> {
        self.reply(Reply::CommandComplete(CommandComplete::new(tag))).await
    }

    async fn describe(&mut self, columns: &[Column], formats: &Formats) -> Result<()> {
        let field = |(position, Column { name, wire }): (usize, &Column)| {
            FieldDescription::new(
                without_nul(name),
                0,
                0,
                wire.oid(),
                size_of(wire),
                -1,
                formats.is_binary(position).into(),
            )
        };
        self.reply(Reply::RowDescription(RowDescription::new(columns.iter().enumerate().map(field).collect()))).await
    }

    /// Returns how many were sent.
    async fn rows(&mut self, cursor: &mut Cursor, formats: &Formats, most: usize) -> Result<usize> {
        let mut sent = 0;
        while sent < most
            && let Some(row) = cursor.next(formats).await?
        {
            let bytes = row.len();
            self.reply_with_row(Reply::DataRow(DataRow::new(row, cursor.query.columns.len() as i16)), bytes).await?;
            sent += 1;
        }
        Ok(sent)
    }

    /// Clients count on PostgreSQL's framing: a message for each line, and the binary header with the first row.
    async fn copy(&mut self, cursor: &mut Cursor, format: &CopyFormat) -> Result<usize> {
        let (query, is_binary) = (cursor.query.clone(), format.is_binary());
        let (formats, count) = (Formats::all(is_binary), query.columns.len());
        let start = CopyOutResponse::new(is_binary.into(), count as i16, vec![is_binary.into(); count]);
        self.reply(Reply::CopyOutResponse(start)).await?;
        let (mut data, mut sent) = (BytesMut::new(), 0);
        format.write_start(query.columns.iter().map(|column| column.name.as_str()), &mut data);
        if !is_binary {
            self.copy_data(&mut data).await?;
        }
        while let Some(row) = cursor.next(&formats).await? {
            format.write_row(count, &row, &mut data);
            self.copy_data(&mut data).await?;
            sent += 1;
        }
        format.write_end(&mut data);
        self.copy_data(&mut data).await?;
        self.reply(Reply::CopyDone(CopyDone::new())).await.map(|()| sent)
    }

    async fn copy_data(&mut self, data: &mut BytesMut) -> Result<()> {
        match data.len() {
            0 => Ok(()),
            bytes => self.reply_with_row(Reply::CopyData(CopyData::new(std::mem::take(data).freeze())), bytes).await,
        }
    }
}
