// Package inference runs a job's model in a child process of a coordinator, for the dashboard's predictions, tests and
// chats. A child also reads uploads, and does all else that needs a tokenizer or a chat template. So a visitor's file,
// tokenizer or template can crash or stall no more than that visitor's request.
//
// A child holds at most one model. It has no connection to the cluster, and gets every blob from its parent.
package inference

import (
	"context"
	"errors"
	"os"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/memory"
	"github.com/assay/assay/coordinator/internal/process"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/job/textmodel"
)

// Flag is the one argument with which the program is started as a child. The program must then call Serve.
const Flag = "--inference-child"

const (
	// MaxParameters is the most trained weights that a model may have, and maxBaseBytes limits its base.
	MaxParameters, maxBaseBytes = 1 << 26, 4 << 30
	// MaxTokens is the most tokens of a chat and its answer together, or of a row that is scored.
	MaxTokens = 2048
	// maxStoredRowsBytes limits the size that a visitor's file unpacks to.
	maxStoredRowsBytes = 64 << 20
	// A parsed tokenizer takes up to tokenizerCopies times the memory of its file.
	tokenizerCopies = 12
)

// An Order is one piece of work for a child. Exactly one of its pointers is set.
type Order struct {
	// These orders need no model.
	Read        *Read
	Preview     *Preview
	SaveAdapter *SaveAdapter

	// A Load comes before any of the orders that follow it here.
	Load    *Load
	Export  *Export
	Score   *Score
	Predict *Predict
	Chat    *Chat

	// Time is how long the work may take. Work that has partial results gives those, and other work fails.
	Time time.Duration
}

// A Load makes a child hold a job's model.
type Load struct {
	// Job is the serialized status of the job at the time that the model was sealed.
	Job []byte
	// Weights is the path of the job's model.safetensors. If it is empty, the job's pretrained model is loaded untuned.
	Weights string
}

// An Export writes the model as an ONNX file.
type Export struct{ Path string }

// A Score scores the model on a labelled file, or on the job's own test rows if Path is empty.
type Score struct {
	Path string
	// Options is the serialized DatasetSpec that says how the file is read.
	Options []byte
}

// A Predict runs the model on a file of inputs, or on a file that holds one prompt or text.
type Predict struct {
	Path string
	Top  int
	// Column, unless empty, says that a classifier of text is given a file of rows, and names the column of the texts.
	Column string
	// Writing is for a model that generates. A negative temperature stands for the model's default.
	Writing Writing
}

// A Chat asks a pretrained model for the next message of a chat, and streams the answer.
type Chat struct {
	Messages []textmodel.Message
	Writing  Writing
}

// Writing says how text is generated. Length counts tokens, or bytes for a model without a tokenizer.
type Writing struct {
	predict.Sampling
	Length int
	// Raw continues a prompt as it is, without the chat template.
	Raw bool
}

// The child answers each order with reports. The last one has Done set, and each other one asks for a supply or brings
// a piece of text.
type (
	report struct {
		NeedsBlob, NeedsBase *blob.Hash
		NeedsBytes           int64
		Piece                string
		Done                 bool
		// Answer is JSON, and Failure is a serialized google.rpc.Status.
		Answer, Failure []byte
	}
	supply struct {
		Blob     []byte
		BasePath string
		// Refused tells the child to give the order up. The parent knows the reason.
		Refused bool
	}
)

// A Host gives a child what it asks for during one order. A field that the order has no use for may be nil.
type Host struct {
	Fetch dataset.Fetch
	Meter *memory.Meter
	// Base returns the path of the base whose manifest has this hash. The file must stay until the child is closed.
	Base func(manifest blob.Hash) (string, error)
	// Show receives each piece of a chat's answer.
	Show func(piece string) error
}

// A Child is the parent's end of one child process. It takes one order at a time, and must be closed after use.
type Child struct {
	// Dir is the folder of the child's temporary files, which is deleted with the child.
	Dir string

	process *process.Process
	broken  bool
}

// Start starts a child that holds no model yet. The child's folder is made in tempDir.
func Start(tempDir string) (*Child, error) {
	dir, err := os.MkdirTemp(tempDir, "model-*")
	if err != nil {
		return nil, err
	}
	started, err := process.Start(Flag, "TMPDIR="+dir, "TMP="+dir)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Child{Dir: dir, process: started}, nil
}

// Close ends the child, and waits until it is gone.
func (c *Child) Close() {
	c.process.Kill()
	_ = os.RemoveAll(c.Dir) // the coordinator's next start removes what is left
}

// Broken reports whether the child has died or been killed, and so takes no more orders.
func (c *Child) Broken() bool { return c.broken }

// Do has the child carry out an order, and returns its answer as JSON. If ctx ends first, the child is killed.
func (c *Child) Do(ctx context.Context, o Order, host Host) (answer []byte, _ error) {
	spare := context.AfterFunc(ctx, c.process.Interrupt)
	defer func() { c.broken = !spare() || c.broken }()
	var refusal error
	err := c.process.Orders.Encode(o)
	for err == nil {
		var r report
		if err = c.process.Reports.Decode(&r); err != nil {
			break
		} else if r.Done && refusal != nil {
			return nil, refusal
		} else if r.Done {
			var failure spb.Status
			_ = proto.Unmarshal(r.Failure, &failure) // the child has encoded it, and no bytes stand for success
			return r.Answer, status.ErrorProto(&failure)
		}
		var s supply
		if refusal == nil {
			s, refusal = host.supply(r)
		}
		s.Refused = refusal != nil
		err = c.process.Orders.Encode(s)
	}
	c.broken = true
	if ctx.Err() != nil {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	return nil, c.process.Failure("runs the model", err)
}

// supply does what a report asks for.
func (h Host) supply(r report) (s supply, err error) {
	switch {
	case r.NeedsBlob != nil:
		s.Blob, err = h.Fetch(*r.NeedsBlob)
	case r.NeedsBase != nil:
		s.BasePath, err = h.Base(*r.NeedsBase)
	case r.NeedsBytes > 0:
		err = h.Meter.Keep(r.NeedsBytes)
	case r.Piece != "":
		err = h.Show(r.Piece)
	}
	return s, err
}
