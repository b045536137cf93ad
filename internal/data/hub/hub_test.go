package hub

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/assay/assay/internal/testkit/jobtest"
)

const (
	commit = "0123456789abcdef0123456789abcdef01234567"
	token  = "hf_secret"
	// configSHA1 is what git hash-object prints for the text "{}\n".
	configSHA1 = "0967ef424bce6791893e9a57bb952f80fd536e93"
)

var weights = bytes.Repeat([]byte("weights "), 400_000)

// A fakeHub serves the model ada/tiny as the Hub does: a small file itself, and a large one from a second host.
type fakeHub struct {
	*httptest.Server
	cache string

	mu sync.Mutex
	// misbehave, if set, answers the next request for the weights in place of the second host.
	misbehave http.HandlerFunc
	ranges    []string // the Range header of each request for the weights
}

func newFakeHub(t *testing.T) *fakeHub {
	h := &fakeHub{cache: t.TempDir()}
	network := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if r.Header.Get("Authorization") != "" {
			t.Error("the token has reached another host than the Hub")
		}
		h.ranges = append(h.ranges, r.Header.Get("Range"))
		if misbehave := h.misbehave; misbehave != nil {
			h.misbehave = nil
			misbehave(w, r)
			return
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(weights))
	}))
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := strings.TrimPrefix(r.URL.EscapedPath(), "/ada/tiny/resolve/"+commit)
		switch {
		case r.Header.Get("Authorization") != "Bearer "+token:
			w.WriteHeader(http.StatusUnauthorized)
		case path == "/api/models/ada/tiny/revision/main", path == "/api/models/ada/tiny/revision/refs%2Fpr%2F1":
			const reply = `{"sha": %q, "siblings": [{"rfilename": "config.json"}, {"rfilename": "model.safetensors"}]}`
			_, _ = fmt.Fprintf(w, reply, commit)
		case path == "/config.json":
			w.Header().Set("X-Repo-Commit", commit)
			w.Header().Set("Etag", `W/"`+configSHA1+`"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("{}\n"))
		case path == "/model.safetensors":
			w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(weights)))
			w.Header().Set("X-Linked-Size", fmt.Sprint(len(weights)))
			http.Redirect(w, r, network.URL, http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(network.Close)
	t.Cleanup(h.Close)
	for name, value := range map[string]string{
		"HF_ENDPOINT": h.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": h.cache, "HF_TOKEN": token, "HF_HUB_OFFLINE": "",
	} {
		t.Setenv(name, value)
	}
	return h
}

// keepPart leaves the first bytes of the weights in the cache, as a download that was cut off does.
func (h *fakeHub) keepPart(t *testing.T, size int) {
	blobs := filepath.Join(h.cache, "models--ada--tiny", "blobs")
	jobtest.Check(t, os.MkdirAll(blobs, 0o700))
	partial := filepath.Join(blobs, fmt.Sprintf("%x.incomplete", sha256.Sum256(weights)))
	jobtest.Check(t, os.WriteFile(partial, weights[:size], 0o600))
}

// read opens a model, and returns the contents of one of its files.
func read(t *testing.T, source, name string) ([]byte, error) {
	m, err := Open(t.Context(), source, Config{Note: t.Logf})
	if err != nil {
		return nil, err
	}
	path, err := m.Path(t.Context(), name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func wantWeights(t *testing.T) {
	t.Helper()
	got, err := read(t, "ada/tiny", "model.safetensors")
	if err != nil || !bytes.Equal(got, weights) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestFilesLandWherePythonLooksForThem(t *testing.T) {
	h := newFakeHub(t)
	_, err := read(t, "ada/tiny@refs/pr/1", "config.json")
	jobtest.Check(t, err)
	for path, want := range map[string]string{
		"refs/refs/pr/1": commit, "blobs/" + configSHA1: "{}\n", "snapshots/" + commit + "/config.json": "{}\n",
	} {
		if got, err := os.ReadFile(filepath.Join(h.cache, "models--ada--tiny", path)); string(got) != want {
			t.Errorf("%s holds %q, %v", path, got, err)
		}
	}
	if _, err := read(t, "ada/tiny", "chat_template.jinja"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a file that the model lacks gives %v", err)
	}
}

func TestAFileIsDownloadedOnceAndThenNeedsNoHub(t *testing.T) {
	h := newFakeHub(t)
	var together sync.WaitGroup
	for range 3 {
		together.Go(func() { wantWeights(t) })
	}
	together.Wait()
	_, _ = read(t, "ada/tiny", "chat_template.jinja")
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantWeights(t)
	_, err := read(t, "ada/tiny", "chat_template.jinja")
	if !errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNotCached) {
		t.Errorf("offline, a file that the model is known to lack gives %v", err)
	}
	if _, err := read(t, "ada/tiny", "config.json"); !errors.Is(err, ErrNotCached) {
		t.Errorf("offline, a file that is not in the cache gives %v", err)
	}
	t.Setenv("HF_HUB_OFFLINE", "0")
	h.Close()
	wantWeights(t)
	if len(h.ranges) != 1 {
		t.Errorf("the weights were asked for %d times", len(h.ranges))
	}
}

func TestACutOffDownloadResumes(t *testing.T) {
	h := newFakeHub(t)
	h.misbehave = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
		_, _ = w.Write(weights[:1_500_000])
	}
	wantWeights(t)
	if want := []string{"", "bytes=1500000-"}; !slices.Equal(h.ranges, want) {
		t.Errorf("the ranges were %q, want %q", h.ranges, want)
	}
}

func TestProgressCountsFromTheBytesThatAnEarlierRunKept(t *testing.T) {
	h := newFakeHub(t)
	const kept = 1_100_000
	h.keepPart(t, kept)
	var reports []int64
	m, err := Open(t.Context(), "ada/tiny", Config{Progress: func(what string, done, total int64) {
		if what != "bytes of model.safetensors" || total != int64(len(weights)) {
			t.Errorf("the progress is %d of %d %s", done, total, what)
		}
		reports = append(reports, done)
	}})
	jobtest.Check(t, err)
	_, err = m.Path(t.Context(), "model.safetensors")
	jobtest.Check(t, err)
	if want := []int64{kept + 1<<20, kept + 2<<20, int64(len(weights))}; !slices.Equal(reports, want) {
		t.Errorf("the reports are %v, want %v", reports, want)
	}
}

func TestPythonAndAssayUseEachOthersDownloads(t *testing.T) {
	python, h := jobtest.Python(t, "huggingface_hub"), newFakeHub(t)
	wantWeights(t)
	const script = `from huggingface_hub import hf_hub_download as get
print(len(open(get("ada/tiny", "model.safetensors", local_files_only=True), "rb").read()), end="")
get("ada/tiny", "config.json", revision="` + commit + `")`
	cmd := exec.CommandContext(t.Context(), python, "-c", script)
	cmd.Stderr, cmd.Env = t.Output(), append(cmd.Environ(), "HF_HUB_DISABLE_TELEMETRY=1")
	if size, err := cmd.Output(); err != nil || string(size) != fmt.Sprint(len(weights)) {
		t.Fatalf("Python has read %s bytes: %v", size, err)
	}
	h.Close()
	if text, err := read(t, "ada/tiny", "config.json"); string(text) != "{}\n" {
		t.Errorf("the file that Python has downloaded gives %q and %v", text, err)
	}
}

func TestAServerThatIgnoresTheRangeStillGivesTheFile(t *testing.T) {
	h := newFakeHub(t)
	h.keepPart(t, 99)
	h.misbehave = func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(weights) }
	wantWeights(t)
	if want := []string{"bytes=99-"}; !slices.Equal(h.ranges, want) {
		t.Errorf("the ranges were %q, want %q", h.ranges, want)
	}
}

func TestADamagedDownloadNeverEntersTheCache(t *testing.T) {
	h := newFakeHub(t)
	h.misbehave = func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.ToUpper(weights)) }
	if _, err := read(t, "ada/tiny", "model.safetensors"); !strings.Contains(fmt.Sprint(err), "checksum is") {
		t.Errorf("got %v", err)
	}
	wantWeights(t)
}

func TestBadSourcesSayWhatToDo(t *testing.T) {
	newFakeHub(t)
	folder := t.TempDir()
	for _, c := range [][3]string{
		{"ada/other", "config.json", "check the name"},
		{"ada/tiny@v9", "config.json", "check the name and the revision"},
		{"ada/tiny@a/../../x", "config.json", "neither a folder nor a name"},
		{"./typo", "config.json", "neither a folder nor a name"},
		{jobtest.File(t, ""), "config.json", "give the model's folder"},
		{folder, "config.json", "has no config.json"},
		{folder, "../secret", "outside its folder"},
	} {
		if _, err := read(t, c[0], c[1]); !strings.Contains(fmt.Sprint(err), c[2]) || errors.Is(err, ErrUnavailable) {
			t.Errorf("%q: got %v", c, err)
		}
	}
	t.Setenv("HF_TOKEN", "")
	if _, err := read(t, "ada/tiny", "config.json"); !strings.Contains(fmt.Sprint(err), "set HF_TOKEN") {
		t.Errorf("without a token: %v", err)
	}
	jobtest.Check(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte(token+"\n"), 0o600))
	wantWeights(t)
}

func TestTheTokenIsNotSentWithoutTLS(t *testing.T) {
	newFakeHub(t)
	for endpoint, want := range map[string]string{"http://hub.example": "", "https://hub.example": token} {
		t.Setenv("HF_ENDPOINT", endpoint)
		if r, err := newRepository("ada/tiny", Config{}); err != nil || r.token != want {
			t.Errorf("%s: %+v, %v", endpoint, r, err)
		}
	}
}
