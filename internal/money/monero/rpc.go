// Package monero is a thin client of monero-wallet-rpc and monerod, with the calls that deposits and payouts need. The
// package keeps no state, and makes no decisions.
//
// No method of Wallet sends a transaction, because such a call could time out and still pay. A wallet only builds
// transactions, and the daemon sends them.
package monero

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/icholy/digest"

	"github.com/assay/assay/internal/sys/charset"
)

const (
	// shortTimeout bounds an ordinary call to a Monero server.
	shortTimeout = 30 * time.Second
	// longTimeout bounds a call that scans the chain, or signs a transaction.
	longTimeout   = 10 * time.Minute
	maxReplyBytes = 256 << 20
)

// An Endpoint is an HTTP client of one monerod or monero-wallet-rpc. It is safe for concurrent use.
type Endpoint struct {
	name, url, loginFile string
	conns                *http.Transport

	// turn is a lock that each call holds from start to end, since a server refuses a login that two calls use at once.
	// It is a channel so that a context can cancel the wait.
	turn   chan struct{}
	login  string
	client *http.Client
}

// NewEndpoint returns a client of the server at an address, without connecting. Errors call the server by name.
// loginFile is empty, or the path of a file that holds USER:PASSWORD. That file is read for each call, since a server
// may write a new login whenever it starts.
func NewEndpoint(name, address, loginFile string) (*Endpoint, error) {
	address = withScheme(address)
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return nil, fmt.Errorf("the address of %s must be like http://127.0.0.1:18082, "+
			"with any login in a file apart", name)
	}
	e := &Endpoint{name: name, loginFile: loginFile, conns: new(http.Transport), turn: make(chan struct{}, 1)}
	e.url = strings.TrimSuffix(strings.TrimSuffix(address, "/"), "/json_rpc")
	e.client = &http.Client{Transport: e.conns}
	return e, nil
}

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "http://" + address
}

// Remote reports whether a server's address names a host other than loopback.
func Remote(address string) bool {
	u, err := url.Parse(withScheme(address))
	return err == nil && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()
}

// Close closes the endpoint's idle connections.
func (e *Endpoint) Close() { e.conns.CloseIdleConnections() }

// An Error is a Monero server's refusal of a call. Code is the JSON-RPC error code, or 0 if the refusal has none.
type Error struct {
	Server  string `json:"-"`
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s says: %s", e.Server, e.Message) }

// hasCode reports whether err is a server's refusal with this JSON-RPC error code.
func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}

// A Silence is the error of a call that got no usable answer from the server. Such a call may still have taken effect.
type Silence struct {
	Server string
	Cause  error
}

func (s *Silence) Error() string { return fmt.Sprintf("%s does not answer: %v", s.Server, s.Cause) }
func (s *Silence) Unwrap() error { return s.Cause }

// Params are the named parameters of a call to a Monero server.
type Params map[string]any

// Call makes a JSON-RPC call, and decodes the reply's result into result unless result is nil.
func (e *Endpoint) Call(ctx context.Context, method string, params Params, result any) error {
	var reply struct {
		Result any
		Error  *Error
	}
	reply.Result = result
	timeout := shortTimeout
	switch method {
	case "refresh", "transfer", "sweep_single", "generateblocks", "create_wallet", "open_wallet",
		"restore_deterministic_wallet":
		timeout = longTimeout
	case "rescan_blockchain": // After a timeout, the rescan would only have to start over.
		timeout = math.MaxInt64
	}
	if params == nil {
		params = Params{}
	}
	request := Params{"jsonrpc": "2.0", "id": "0", "method": method, "params": params}
	if err := e.post(ctx, timeout, "json_rpc", request, &reply); err != nil {
		return err
	} else if reply.Error != nil {
		reply.Error.Server = e.name
		return reply.Error
	}
	return nil
}

// Post makes one of the daemon's calls that have their own URL path instead of a JSON-RPC method, and decodes the reply
// into result.
func (e *Endpoint) Post(ctx context.Context, path string, params Params, result any) error {
	return e.post(ctx, shortTimeout, path, params, result)
}

// post sends params as JSON to a path of the server, and decodes the reply into result. Its error is an *Error if the
// server refuses the login, and otherwise a *Silence.
func (e *Endpoint) post(ctx context.Context, timeout time.Duration, path string, params Params, result any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return &Silence{Server: e.name, Cause: ctx.Err()}
	}
	body, err := json.Marshal(params)
	if err := errors.Join(err, e.loadLogin()); err != nil {
		return &Silence{Server: e.name, Cause: err}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url+"/"+path, bytes.NewReader(body))
	if err != nil {
		return &Silence{Server: e.name, Cause: err}
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := e.client.Do(request)
	if err != nil {
		return &Silence{Server: e.name, Cause: err}
	}
	defer func() { _ = reply.Body.Close() }() // The body is only read, so closing it loses nothing.
	body, err = io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes))
	switch {
	case reply.StatusCode == http.StatusUnauthorized:
		return &Error{Server: e.name, Message: "the login is missing or wrong"}
	case err != nil:
		return &Silence{Server: e.name, Cause: err}
	case reply.StatusCode != http.StatusOK:
		return &Silence{Server: e.name, Cause: fmt.Errorf("%s gives %s", request.URL, reply.Status)}
	}
	if err := json.Unmarshal(body, result); err != nil {
		return &Silence{Server: e.name, Cause: fmt.Errorf("the reply of %s is malformed: %w", request.URL, err)}
	}
	return nil
}

// loadLogin reads the endpoint's login file, and uses the login in it from now on. The caller must hold e.turn.
func (e *Endpoint) loadLogin() error {
	if e.loginFile == "" {
		return nil
	}
	text, err := os.ReadFile(e.loginFile)
	if err != nil {
		return err
	}
	login := strings.TrimSpace(charset.Text(text))
	user, password, ok := strings.Cut(login, ":")
	if !ok {
		return fmt.Errorf("%s must hold USER:PASSWORD", e.loginFile)
	}
	if login != e.login {
		e.login = login
		e.client.Transport = &digest.Transport{Username: user, Password: password, Transport: e.conns}
	}
	return nil
}
