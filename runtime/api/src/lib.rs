//! The two HTTP listeners: the API, in Kafka Connect's shapes, and the one for webhooks.

use std::sync::Arc;

use acequia_sdk::Error;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Tells what is wrong with the process itself. A connector's failure is not: a restart would not mend it.
pub type HealthCheck = Arc<dyn Fn() -> Vec<Error> + Send + Sync>;

pub async fn serve_api(listener: TcpListener, health_check: HealthCheck, stop: CancellationToken) {
    let routes = Router::new()
        .route("/health", get(health))
        .fallback(async |uri: Uri| {
            error(StatusCode::NOT_FOUND, &format!("nothing is served at {}; try /health", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method| {
            error(StatusCode::METHOD_NOT_ALLOWED, &format!("this path does not take {method}; see the Allow header"))
        });
    serve(listener, routes.with_state(health_check), stop).await;
}

pub async fn serve_webhooks(listener: TcpListener, stop: CancellationToken) {
    let unknown =
        async |uri: Uri| error(StatusCode::NOT_FOUND, &format!("no connector receives webhooks at {}", uri.path()));
    serve(listener, Router::new().fallback(unknown), stop).await;
}

async fn serve(listener: TcpListener, routes: Router, stop: CancellationToken) {
    stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await;
}

async fn health(State(health_check): State<HealthCheck>) -> Response {
    let problems: Vec<_> = health_check().iter().map(Error::to_string).collect();
    if problems.is_empty() {
        return Json(json!({ "status": "healthy", "message": "The worker is ready." })).into_response();
    }
    let body = json!({ "status": "unhealthy", "message": problems.join("; and ") });
    (StatusCode::INTERNAL_SERVER_ERROR, Json(body)).into_response()
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "error_code": status.as_u16(), "message": message }))).into_response()
}
