// Package httpcall sends HTTP requests whose replies may take any time, as long as their bytes keep arriving.
package httpcall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// A Caller sends HTTP requests, and gives up on a server that stalls.
type Caller struct {
	Client *http.Client
	// StallLimit is how long a server may send nothing.
	StallLimit time.Duration
	// Failed wraps each failure of the network. The failure never holds the request's URL, which may have a secret.
	Failed func(error) error
}

// Do sends a request and passes its response to read, whatever the status. Do closes the response's body.
func (c Caller) Do(request *http.Request, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(request.Context())
	defer cancel(nil)
	stalled := time.AfterFunc(c.StallLimit, func() {
		cancel(fmt.Errorf("the server sent nothing for %v", c.StallLimit))
	})
	defer stalled.Stop()
	failed := func(err error) error {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		return c.Failed(cmp.Or(context.Cause(ctx), err))
	}
	response, err := c.Client.Do(request.WithContext(ctx))
	if err != nil {
		return failed(err)
	}
	body := response.Body
	defer func() { _ = body.Close() }()
	response.Body = io.NopCloser(readFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		stalled.Reset(c.StallLimit)
		if err != nil && !errors.Is(err, io.EOF) {
			err = failed(err)
		}
		return n, err
	}))
	return read(response)
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }
