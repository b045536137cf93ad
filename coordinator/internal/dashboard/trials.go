package dashboard

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/coordinator/internal/inference"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/job/textmodel"
	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/badfield"
)

// maxRowsBytes limits a file that a model is run on.
const maxRowsBytes = 16 << 20

// run carries out an order on the model that a request's path and query name.
func (s *server) run(ctx context.Context, r *http.Request, order inference.Order) (any, error) {
	untuned, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("base"), "false"))
	if err != nil {
		return nil, badfield.Errorf("base", "must be true or false")
	}
	return s.runModel(ctx, modelRequest{jobID: r.PathValue("id"), untuned: untuned, order: order})
}

// bringsFile reports whether a request's body is a file. A client of JSON may send {} where it has nothing to say.
func bringsFile(w http.ResponseWriter, r *http.Request) bool {
	const longestEmptyBody = 16
	body, control := bufio.NewReader(r.Body), http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(runTime))
	start, _ := body.Peek(longestEmptyBody) // Whoever reads the body meets the same error.
	_ = control.SetReadDeadline(time.Time{})
	r.Body = io.NopCloser(body) // The server closes the body itself.
	start = bytes.TrimSpace(start)
	return r.URL.Query().Has("filename") || len(start) > 0 && string(start) != "{}"
}

// test handles POST /api/jobs/ID/test, which runs the job's last sealed model on the job's test rows. If the request
// brings a file, the model is scored on that instead.
func (s *server) test(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	if bringsFile(w, r) {
		return s.eval(ctx, w, r)
	}
	return s.run(ctx, r, inference.Order{Score: new(inference.Score)})
}

// eval handles POST /api/jobs/ID/eval, which scores the job's last sealed model on the labelled file in the body.
func (s *server) eval(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	spec, err := readingOptions(r)
	if err != nil {
		return nil, err
	}
	options, err := proto.Marshal(spec)
	if err != nil {
		return nil, err
	}
	u, err := receive(w, r, maxRowsBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	return s.run(ctx, r, inference.Order{Score: &inference.Score{Path: u.path, Options: options}})
}

// predict handles POST /api/jobs/ID/predict. The request's body is a file of the kind that assay predict reads, or for
// a model of text, a prompt or a text to classify.
func (s *server) predict(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	const maxChances = 1024
	query := r.URL.Query()
	top, err := predict.ParseTop(cmp.Or(query.Get("top"), strconv.Itoa(predict.UsualTop)))
	if err != nil {
		return nil, badfield.Errorf("top", "%v", err)
	}
	order := &inference.Predict{Top: min(top, maxChances)}
	if order.Writing, err = writingIn(query); err != nil {
		return nil, err
	} else if query.Has("filename") {
		order.Column = cmp.Or(query.Get("text"), "text")
	}
	u, err := receive(w, r, maxRowsBytes)
	if err != nil {
		return nil, err
	}
	defer u.remove()
	order.Path = u.path
	return s.run(ctx, r, inference.Order{Predict: order})
}

// A writingJSON holds the settings of a request that say how text is generated. They are those of assay predict.
type writingJSON struct {
	Length      int      `json:"length"`
	Temperature *float64 `json:"temperature"`
	TopP        float64  `json:"top_p"`
	Seed        uint64   `json:"seed"`
	Raw         bool     `json:"raw"`
}

var usualWriting = writingJSON{Length: 200, TopP: 1, Seed: 1}

// check returns the settings in the form that a child takes, or an error that names a setting which is out of range.
func (j writingJSON) check() (w inference.Writing, _ error) {
	const maxLength, maxTemperature = 1024, 1e6
	switch t := j.Temperature; {
	case j.Length < 1 || j.Length > maxLength:
		return w, badfield.Errorf("length", "must be a whole number from 1 to %d", maxLength)
	case !(j.TopP > 0 && j.TopP <= 1):
		return w, badfield.Errorf("top_p", "must be above 0 and at most 1")
	case t != nil && *t != 0 && !(*t >= 1e-6 && *t <= maxTemperature):
		return w, badfield.Errorf("temperature", "must be 0, or from 0.000001 to %.0f", maxTemperature)
	}
	sampling := predict.Sampling{Temperature: *cmp.Or(j.Temperature, new(-1.0)), TopP: j.TopP, Seed: j.Seed}
	return inference.Writing{Sampling: sampling, Length: j.Length, Raw: j.Raw}, nil
}

// writingIn returns the settings of a writingJSON that are in a request's query.
func writingIn(query url.Values) (inference.Writing, error) {
	j := usualWriting
	for _, setting := range []struct {
		name string
		into any
	}{
		{"length", &j.Length}, {"temperature", &j.Temperature}, {"top_p", &j.TopP}, {"seed", &j.Seed}, {"raw", &j.Raw},
	} {
		text := query.Get(setting.name)
		if number, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") {
			text = strconv.FormatFloat(number, 'g', -1, 64) // JSON does not take a number such as .5.
		}
		if text != "" && json.Unmarshal([]byte(text), setting.into) != nil {
			return inference.Writing{}, badfield.Errorf(setting.name, "cannot be %.40q", text)
		}
	}
	return j.check()
}

// A chatJSON is the request of POST /api/jobs/ID/chat.
type chatJSON struct {
	Messages []textmodel.Message `json:"messages"`
	Base     bool                `json:"base"`
	writingJSON
}

// checkMessages returns an error unless the messages are a chat that waits for the assistant's answer.
func checkMessages(messages []textmodel.Message) error {
	const maxMessages, maxBytes = 256, 64 << 10
	size := 0
	for i, m := range messages {
		if size += len(m.Content); !slices.Contains([]string{"system", "user", "assistant"}, m.Role) {
			return badfield.Errorf("messages",
				"number %d has the role %.40q, and not system, user or assistant", i+1, m.Role)
		}
	}
	if len(messages) > maxMessages || size > maxBytes {
		return badfield.Errorf("messages", "may be %d at most, with %d bytes of text in all", maxMessages, maxBytes)
	} else if n := len(messages); n == 0 || messages[n-1].Role != "user" || messages[n-1].Content == "" {
		return badfield.Errorf("messages", "must end with a message from the user that is not empty")
	}
	return nil
}

// chat handles POST /api/jobs/ID/chat, which streams a pretrained model's next message as lines of JSON. Each line but
// the last is {"piece": TEXT}, and the last is the whole answer.
func (s *server) chat(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, error) {
	body, err := web.Body(w, r)
	if err != nil {
		return nil, err
	}
	given, decoder := chatJSON{writingJSON: usualWriting}, json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&given); err != nil {
		return nil, status.Errorf(codes.InvalidArgument,
			`the request must be like {"messages": [{"role": "user", "content": "Hello"}]}: %.300v`, err)
	}
	writing, err := given.check()
	if err := cmp.Or(checkMessages(given.Messages), err); err != nil {
		return nil, err
	}
	lines := web.NewLines(w)
	answer, err := s.runModel(ctx, modelRequest{
		jobID: r.PathValue("id"), untuned: given.Base,
		order: inference.Order{Chat: &inference.Chat{Messages: given.Messages, Writing: writing}},
		show:  func(piece string) error { return lines.Send(map[string]string{"piece": piece}) },
	})
	if err == nil {
		err = lines.Send(answer)
	}
	return nil, lines.End(err)
}
