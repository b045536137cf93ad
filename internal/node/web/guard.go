package web

import (
	"net"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The pages load only their own files, and never make markup of a string.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// A Guard keeps other sites from using a browser against a page, even one that asks for no token.
type Guard struct {
	// Knows, unless nil, reports whether a name beyond loopback's is the page's own. Any other may have been
	// pointed here by a stranger's DNS.
	Knows func(host string) bool
	// Origins may call the API from their own pages, with a token of their own and never the cookie.
	Origins []string
}

// HostOf returns the name by which a request has reached the page, and whether that is loopback's.
func HostOf(r *http.Request) (host string, onLoopback bool) {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return host, host == "localhost" || net.ParseIP(host).IsLoopback()
}

// fromElsewhere goes by what a browser says. Other programs say nothing, and have no cookie to be abused.
func fromElsewhere(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	return origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host
}

// Wrap returns next behind the guard.
func (g Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		host, onLoopback := HostOf(r)
		switch origin := r.Header.Get("Origin"); {
		case r.URL.Path == "/healthz" || r.URL.Path == "/readyz": // a probe comes by any address
		case !onLoopback && (g.Knows == nil || !g.Knows(host)):
			Fail(w, status.Errorf(codes.PermissionDenied, "this page does not go by the name %.100q; a coordinator's --dashboard-hosts adds one", host))
			return
		case origin != "" && slices.Contains(g.Origins, origin):
			r.Header.Del("Cookie")
			h.Set("Access-Control-Allow-Origin", origin)
			if h.Set("Access-Control-Allow-Headers", "Authorization, Content-Type"); r.Method == http.MethodOptions {
				return
			}
		case fromElsewhere(r) && (r.Method != http.MethodGet || r.URL.Path != "/"): // anyone may link to the page
			Fail(w, status.Error(codes.PermissionDenied, "a request from another site is refused"))
			return
		}
		next.ServeHTTP(w, r)
	})
}
