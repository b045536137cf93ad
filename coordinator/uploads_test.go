package coordinator

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// runawayTemplate is a chat template that never ends for the message "loop", and fills the memory for "grow".
const runawayTemplate = `{% for m in messages %}
{%- if m.content == "loop" %}{% set all = range(10000) %}
{%- for a in all %}{% for b in all %}{% for c in all %}{% endfor %}{% endfor %}{% endfor %}
{%- elif m.content == "grow" %}{{ range(10000000000) | length }}
{%- endif %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

func TestARunawayChatTemplateEndsOnlyItsOwnUpload(t *testing.T) {
	notShort(t)
	v, page := withPage(t)
	c, folder := newCluster(t, 1, page), modeltest.Folder(t, "llama")
	modeltest.Write(t, folder, modelindex.TemplateFile, runawayTemplate)
	job := modeltest.Load(t, modeltest.Job(folder, "", modeltest.Chats(t, 4), ""))
	jobtest.Check(t, addPretrained(t, c.Cluster, job, pretrainedOf(t, job).Blobs(), false))
	route := "/api/datasets/chats?filename=a.jsonl&base=" + job.Spec.GetModel().GetPretrained().GetHash()
	chat := func(question string) string {
		return `{"messages": [{"role": "user", "content": "` + question + `"}, {"role": "assistant", "content": "a"}]}`
	}

	// The visitor gives up. Uploads are read one at a time, so the last one below shows that this one has been ended.
	impatient, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	r, err := http.NewRequestWithContext(impatient, http.MethodPut, v.url+route, strings.NewReader(chat("loop")))
	jobtest.Check(t, err)
	reply, err := new(http.Transport).RoundTrip(r)
	if err == nil {
		err = reply.Body.Close()
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the endless upload ends with %v", err)
	}
	if jobtest.Long() { // This fills a GiB before it is stopped.
		v.ask("PUT "+route, chat("grow"), http.StatusInternalServerError, "MiB of memory")
	}
	v.ask("PUT "+route, chat("hello"), http.StatusOK, `"name":"chats"`)
}
