package raftwright

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// MetricsContentType is the content type of [Node.Metrics].
const MetricsContentType = "text/plain; version=0.0.4; charset=utf-8"

// Handler serves the node's status, probes and metrics, as `raftwright serve` does. It has no
// authentication, and changes nothing. To mount it under a prefix, use [http.StripPrefix].
//
//	GET /status   what `raftwright status --json` prints
//	GET /healthz  200 while the node runs, also while it waits for a cluster; else 503
//	GET /readyz   200 in the state ready; else 503 with the reason
//	GET /metrics  Prometheus text
func (n *Node) Handler() http.Handler {
	routes := map[string]func(http.ResponseWriter){
		"/status": func(w http.ResponseWriter) {
			respond(w, http.StatusOK, "application/json", string(n.native.Status())+"\n")
		},
		"/healthz": func(w http.ResponseWriter) {
			status := n.Status()
			probe(w, status, status.State != StateStopped && status.State != StateFailed, "ok", ErrStopped)
		},
		"/readyz": func(w http.ResponseWriter) {
			status := n.Status()
			probe(w, status, status.State == StateReady, "ready", "not_ready")
		},
		"/metrics": func(w http.ResponseWriter) {
			respond(w, http.StatusOK, MetricsContentType, n.Metrics())
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch route := routes[r.URL.Path]; {
		case route == nil:
			refuse(w, http.StatusNotFound, "not_found", "use /status, /healthz, /readyz or /metrics")
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			refuse(w, http.StatusMethodNotAllowed, ErrMisuse, "use GET")
		default:
			route(w)
		}
	})
}

func probe(w http.ResponseWriter, status Status, passes bool, word string, otherwise Code) {
	if passes {
		respond(w, http.StatusOK, "text/plain; charset=utf-8", word+"\n")
	} else {
		refuse(w, http.StatusServiceUnavailable, otherwise, fmt.Sprintf("the node is %s: %s", status.State, status.Reason))
	}
}

func refuse(w http.ResponseWriter, status int, code Code, message string) {
	body, _ := json.Marshal(map[string]*Error{"error": {Code: code, Message: message}})
	respond(w, status, "application/json", string(body)+"\n")
}

func respond(w http.ResponseWriter, status int, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	io.WriteString(w, body) // A client that has gone needs no answer.
}
