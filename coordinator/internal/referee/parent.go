package referee

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/assay/assay/internal/data/basecache"
	"github.com/assay/assay/internal/engine/blob"
)

// A child is the parent's end of one child process.
type child struct {
	command *exec.Cmd
	input   io.Writer
	orders  *gob.Encoder
	reports *gob.Decoder
	stderr  firstBytes

	// These are what the child has loaded.
	queue   *Queue
	weights blob.Hash
	base    *basecache.Lease
}

// firstBytes keeps the start of what is written to it.
type firstBytes struct{ kept bytes.Buffer }

func (b *firstBytes) Write(p []byte) (int, error) {
	const most = 200
	b.kept.Write(p[:min(len(p), most-b.kept.Len())])
	return len(p), nil
}

// start starts a child, which ends by itself if the coordinator does.
func start(s setup) (*child, error) {
	program, err := os.Executable()
	if runtime.GOOS == "linux" { // an upgrade may have replaced the file at the program's path
		program, err = "/proc/self/exe", nil
	}
	if err != nil {
		return nil, err
	}
	c := &child{command: exec.Command(program, Flag)}
	c.command.Args[0], c.command.Stderr = os.Args[0], &c.stderr
	input, inputErr := c.command.StdinPipe()
	output, outputErr := c.command.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, c.command.Start()); err != nil {
		return nil, fmt.Errorf("cannot start a child process: %w", err)
	}
	c.input, c.orders, c.reports = input, gob.NewEncoder(input), gob.NewDecoder(bufio.NewReader(output))
	_ = c.orders.Encode(s) // if the child has died, its first order finds that
	return c, nil
}

// kill ends the child, and waits until it is gone.
func (c *child) kill() {
	_, _ = c.command.Process.Kill(), c.command.Wait() // the child may have ended, and may have been waited for
	if c.base != nil {
		_ = c.base.Close() // a base that cannot be unmapped takes only address space
	}
}

// A Panic is a panic in a child's arithmetic.
type Panic struct{ Text string }

func (p *Panic) Error() string { return p.Text }

// recompute has the child compute a task, and serves it the blobs that it asks for.
func (c *child) recompute(ctx context.Context, config Config, q *Queue, o Order) (Result, error) {
	defer context.AfterFunc(ctx, func() { _ = c.command.Process.Kill() })()
	m := order{Task: o.Task, Challenge: o.Challenge}
	if c.queue != q {
		m.JobID, m.Spec, c.weights = q.job.ID, q.job.Spec, blob.Hash{}
	}
	if c.weights != o.WeightsHash {
		m.Weights, m.WeightsLength = o.WeightsHash, q.job.Model.Size()
	}
	c.queue, c.weights = q, o.WeightsHash
	err := c.orders.Encode(m)
	if err == nil && m.WeightsLength > 0 {
		_, err = io.CopyBuffer(struct{ io.Writer }{c.input}, o.Weights, make([]byte, 64<<10))
	}
	for err == nil {
		var r report
		err = c.reports.Decode(&r)
		switch {
		case err != nil:
		case r.Panic != "":
			return Result{}, &Panic{r.Panic}
		case r.Failure != "":
			return Result{}, errors.New(r.Failure)
		case r.Result != nil:
			return *r.Result, nil
		default:
			var answer supply
			if answer, err = c.supply(ctx, config, r); err != nil {
				return Result{}, err
			}
			err = c.orders.Encode(answer)
		}
	}
	c.kill()
	return Result{}, fmt.Errorf("the child process that referees has failed (%s): %w; %s",
		c.command.ProcessState, err, strings.SplitN(c.stderr.kept.String(), "\n", 2)[0])
}

// supply gets what a child has asked for.
func (c *child) supply(ctx context.Context, config Config, r report) (s supply, err error) {
	if r.NeedsBlob != nil {
		s.Blob, err = config.Fetch(ctx)(*r.NeedsBlob)
		return s, err
	} else if c.base == nil {
		c.base, err = config.Bases.Load(ctx, c.queue.job.Model.BaseManifest(), config.Fetch(ctx))
		if err != nil {
			return s, err
		}
	}
	return supply{BasePath: c.base.Path}, nil
}
