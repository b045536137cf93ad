package web

import (
	"net"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// contentPolicy lets a page load only its own files, and forbids its scripts to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

// A Guard stops other web sites from using a visitor's browser to call a page's API, even if the API asks for no token.
type Guard struct {
	// Knows, unless nil, reports whether a host name other than loopback's belongs to the page. Requests by any other
	// name are refused, because a stranger's DNS may have pointed that name at this machine.
	Knows func(host string) bool
	// Origins lists the sites whose pages may call the API. Such a page must send its own token, because the session
	// cookie is ignored in its requests.
	Origins []string
}

// HostOf returns the host name by which a request reached the server, and whether that name stands for loopback.
func HostOf(r *http.Request) (host string, onLoopback bool) {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return host, host == "localhost" || net.ParseIP(host).IsLoopback()
}

// isCrossSite reports whether a browser's headers say that another site caused a request. A request without those
// headers comes from a program other than a browser, which has no cookie that could be abused.
func isCrossSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	return origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host
}

// Wrap returns a handler that sets the security headers, and calls next for each request that the guard allows.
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
		origin := r.Header.Get("Origin")
		followsLink := r.Method == http.MethodGet && r.URL.Path == "/" // Any site may link to the page.
		switch {
		case r.URL.Path == "/healthz" || r.URL.Path == "/readyz": // A health probe may use any name or address.
		case !onLoopback && (g.Knows == nil || !g.Knows(host)):
			writeError(w, status.Errorf(codes.PermissionDenied,
				"this page does not go by the name %.100q; a coordinator's --dashboard-hosts adds one", host))
			return
		case origin != "" && slices.Contains(g.Origins, origin):
			r.Header.Del("Cookie")
			h.Set("Access-Control-Allow-Origin", origin)
			h.Set("Access-Control-Allow-Headers", "Authorization, Content-Type")
			if r.Method == http.MethodOptions {
				return
			}
		case isCrossSite(r) && !followsLink:
			writeError(w, status.Error(codes.PermissionDenied, "a request from another site is refused"))
			return
		}
		next.ServeHTTP(w, r)
	})
}
