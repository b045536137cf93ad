// Package monero is a thin client of monero-wallet-rpc and monerod, for the calls that deposits
// and payouts take. It keeps no state, and decides nothing.
//
// It has no call that makes a wallet send: one that timed out could still pay. A wallet only builds,
// and the daemon sends.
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
	patience = 30 * time.Second
	// longPatience is for what scans the chain, or signs.
	longPatience  = 10 * time.Minute
	maxReplyBytes = 256 << 20
)

// An Endpoint is one server. It is safe for concurrent use.
type Endpoint struct {
	name, url, loginFile string
	conns                *http.Transport

	// turn is held over each whole call, since a server refuses a login that is used twice at once.
	turn   chan struct{}
	login  string
	client *http.Client
}

// NewEndpoint does not connect. The name is for errors. The login file, unless empty, holds
// USER:PASSWORD, and is read for each call, since a server may write a new one as it starts.
func NewEndpoint(name, address, loginFile string) (*Endpoint, error) {
	address = withScheme(address)
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return nil, fmt.Errorf("the address of %s must be like http://127.0.0.1:18082, with any login in a file apart", name)
	}
	e := &Endpoint{name: name, loginFile: loginFile, conns: new(http.Transport), turn: make(chan struct{}, 1)}
	e.url, e.client = strings.TrimSuffix(strings.TrimSuffix(address, "/"), "/json_rpc"), &http.Client{Transport: e.conns}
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

// Close ends the idle connections.
func (e *Endpoint) Close() { e.conns.CloseIdleConnections() }

// An Error is a server's refusal. Its code may be 0.
type Error struct {
	Server  string `json:"-"`
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s says: %s", e.Server, e.Message) }

func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}

// A Silence is the error of a call that got no answer, and so may have had its effect.
type Silence struct {
	Server string
	Cause  error
}

func (s *Silence) Error() string { return fmt.Sprintf("%s does not answer: %v", s.Server, s.Cause) }
func (s *Silence) Unwrap() error { return s.Cause }

// Params are those of a call.
type Params map[string]any

// Call makes a JSON-RPC call, and decodes its result unless that is nil.
func (e *Endpoint) Call(ctx context.Context, method string, params Params, result any) error {
	var reply struct {
		Result any
		Error  *Error
	}
	reply.Result = result
	wait := patience
	switch method {
	case "refresh", "transfer", "sweep_single", "generateblocks", "create_wallet", "open_wallet",
		"restore_deterministic_wallet":
		wait = longPatience
	case "rescan_blockchain": // giving up would only start it over
		wait = math.MaxInt64
	}
	if params == nil {
		params = Params{}
	}
	if err := e.post(ctx, wait, "json_rpc", Params{"jsonrpc": "2.0", "id": "0", "method": method, "params": params}, &reply); err != nil {
		return err
	} else if reply.Error != nil {
		reply.Error.Server = e.name
		return reply.Error
	}
	return nil
}

// Post makes one of the daemon's calls that have a path of their own.
func (e *Endpoint) Post(ctx context.Context, path string, params Params, result any) error {
	return e.post(ctx, patience, path, params, result)
}

func (e *Endpoint) post(ctx context.Context, wait time.Duration, path string, params Params, result any) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return &Silence{e.name, ctx.Err()}
	}
	body, err := json.Marshal(params)
	if err = errors.Join(err, e.logIn()); err != nil {
		return &Silence{e.name, err}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url+"/"+path, bytes.NewReader(body))
	if err != nil {
		return &Silence{e.name, err}
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := e.client.Do(request)
	if err != nil {
		return &Silence{e.name, err}
	}
	defer func() { _ = reply.Body.Close() }() // it is only read
	switch body, err = io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes)); {
	case reply.StatusCode == http.StatusUnauthorized:
		return &Error{Server: e.name, Message: "the login is missing or wrong"}
	case err != nil:
		return &Silence{e.name, err}
	case reply.StatusCode != http.StatusOK:
		return &Silence{e.name, fmt.Errorf("%s gives %s", request.URL, reply.Status)}
	}
	if err := json.Unmarshal(body, result); err != nil {
		return &Silence{e.name, fmt.Errorf("the reply of %s: %w", request.URL, err)}
	}
	return nil
}

func (e *Endpoint) logIn() error {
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
	} else if login != e.login {
		e.login, e.client.Transport = login, &digest.Transport{Username: user, Password: password, Transport: e.conns}
	}
	return nil
}
