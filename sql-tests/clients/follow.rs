pub async fn follow(url: &str, mut each: impl FnMut(i64, String, i64)) -> Result<(), tokio_postgres::Error> {
    use futures::TryStreamExt;
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let mut rows = std::pin::pin!(client.query_raw("SUBSCRIBE totals", [0; 0]).await?);
    while let Some(row) = rows.try_next().await? {
        each(row.get("_diff"), row.get("item"), row.get("total"));
    }
    Ok(())
}
