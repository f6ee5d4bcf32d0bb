// Package console is the web console's files.
package console

import "net/http"

// Serve answers a request for one of the console's files.
func Serve(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }
