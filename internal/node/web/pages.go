package web

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
)

//go:generate go run ./typings assets/api.d.ts

// assets holds the pages' files. The scripts are plain JavaScript modules that need no build step. api.d.ts gives the
// type checker the API's types, and is not served.
//
//go:embed assets/kit assets/cluster assets/worker
var assets embed.FS

// mediaTypes gives the Content-Type for each file extension. The system's own table may be missing or wrong.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Page adds the routes of a web page: assets/FOLDER/index.html at /, and the scripts and styles under /assets/.
func Page(mux *http.ServeMux, folder string) {
	serve := func(w http.ResponseWriter, r *http.Request, name string) {
		data, err := fs.ReadFile(assets, name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
		_, _ = w.Write(data) // A failure means that the caller has gone.
	}
	index := path.Join("assets", folder, "index.html")
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, index) })
	mux.HandleFunc("GET /assets/", func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.URL.Path[1:]) })
}
