package web

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
)

//go:generate go run ./typings assets/api.d.ts

// The pages are plain modules, with no step to build them. api.d.ts has their types, and is not served.
//
//go:embed assets/kit assets/cluster assets/worker
var assets embed.FS

// The system's own table of these may be missing, or wrong.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
}

// Page adds that of a folder under assets, at /.
func Page(mux *http.ServeMux, folder string) {
	serve := func(w http.ResponseWriter, r *http.Request, name string) {
		data, err := fs.ReadFile(assets, name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
		_, _ = w.Write(data) // the caller may have gone
	}
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, path.Join("assets", folder, "index.html")) })
	mux.HandleFunc("GET /assets/", func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.URL.Path[1:]) })
}
