package coordinator

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// A visitor sends HTTP requests to one address, each with the same headers.
type visitor struct {
	t       *testing.T
	url     string
	headers []string // names and values by turns
	tls     *tls.Config
}

func (v visitor) with(headers ...string) visitor {
	v.headers = slices.Concat(v.headers, headers)
	return v
}

// ask sends a request such as "GET /". It checks that the reply has the given status, and that its body contains says.
func (v visitor) ask(request, body string, status int, says string) (*http.Response, string) {
	v.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(v.t.Context(), method, v.url+path, strings.NewReader(body))
	jobtest.Check(v.t, err)
	for pair := range slices.Chunk(v.headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	reply, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: v.tls}).RoundTrip(r)
	jobtest.Check(v.t, err)
	text, err := io.ReadAll(reply.Body)
	jobtest.Check(v.t, errors.Join(err, reply.Body.Close()))
	if reply.StatusCode != status || !strings.Contains(string(text), says) {
		v.t.Errorf("%s with %q: %d %.300s, want %d and %q", request, v.headers, reply.StatusCode, text, status, says)
	}
	return reply, string(text)
}

func withPage(t *testing.T, change ...func(*Dashboard)) (visitor, func(*Config)) {
	addr := reserve(t, 1)[0]
	return visitor{t: t, url: "http://" + addr}, func(c *Config) {
		c.Dashboard.Listen = addr
		for _, f := range change {
			f(&c.Dashboard)
		}
	}
}

const listJobs = "POST /api/assay.v1.JobService/ListJobs"

// In a cluster without tokens, only the check of a request's origin keeps other websites from acting as an admin.
func TestOtherSitesAreRefusedEvenWithoutTokens(t *testing.T) {
	v, option := withPage(t, func(d *Dashboard) {
		d.Hosts, d.Origins = []string{"proxy.example"}, []string{"https://app.example"}
	})
	newCluster(t, 1, option)
	page, _ := v.with("Sec-Fetch-Site", "cross-site").ask("GET /", "", 200, "<main")
	policy := page.Header.Get("Content-Security-Policy")
	if !strings.Contains(policy, "default-src 'none'; script-src 'self';") ||
		!strings.Contains(policy, "frame-ancestors 'none'") {
		t.Errorf("the policy is %q", policy)
	}
	for _, own := range [][]string{
		{}, {"Origin", v.url}, {"Sec-Fetch-Site", "same-origin"}, {"Host", "localhost:9"}, {"Host", "[::1]"},
		{"Host", "Proxy.Example"},
	} {
		v.with(own...).ask(listJobs, "", 200, `"jobs":[]`)
	}
	for _, foreign := range [][]string{
		{"Origin", "https://other.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
		{"Host", "other.example"}, {"Host", "localhost.other.example"},
		{"Host", "other.example", "Origin", "http://other.example", "Sec-Fetch-Site", "same-origin"},
	} {
		for _, request := range []string{listJobs, "GET /api/session", "OPTIONS /api/session", "PUT /api/datasets/a"} {
			v.with(foreign...).ask(request, "", 403, "permission_denied")
		}
	}
	v.with("Host", "other.example").ask("GET /", "", 403, "--dashboard-hosts")
	v.with("Host", "other.example").ask("GET /readyz", "", 200, "ok")
	app := v.with("Origin", "https://app.example", "Sec-Fetch-Site", "cross-site")
	reply, _ := app.ask("OPTIONS /api/assay.v1.JobService/ListJobs", "", 200, "")
	if reply.Header.Get("Access-Control-Allow-Origin") != "https://app.example" {
		t.Errorf("the site that is let in is told %v", reply.Header)
	}
	app.ask(listJobs, "{}", 200, "jobs")

	for _, call := range []string{
		"assay.replica.v1.ReplicaService/CheckBook", "assay.v1.WorkService/Work", "assay.v1.JobService/Nothing",
		"assay.v1/Job",
	} {
		v.ask("POST /api/"+call, "", 404, "not_found")
	}
	v.ask(listJobs, `{"page_sise": 1}`, 400, "page_sise")
	v.ask(listJobs, strings.Repeat(" ", 1<<20+1), 400, "too large")
	v.ask("GET /assets/api.d.ts", "", 404, "")
}

func TestASessionHasItsAccountsPermissionsAndNoMore(t *testing.T) {
	v, option := withPage(t, func(d *Dashboard) { d.Origins = []string{"https://app.example"} })
	c := newSecuredCluster(t, 1, option)
	c.worker(peer.Honest)
	others := c.submit(small(t, "rounds: 2"))
	others.succeed()
	token := ask(t, c.Cluster, assayv1.NewAccountServiceClient, assayv1.AccountServiceClient.CreateAccount,
		&assayv1.CreateAccountRequest{Name: "alice"}).GetSecret()

	v.ask("GET /api/session", "", 200, `"account":"","admin":false,"join":""`)
	v.ask("POST /api/session", `{"token": "guess"}`, 400, "token: ")
	v.ask("POST /api/session", fmt.Sprintf(`{"token": %q}`, secret.New(secret.Token).Reveal()), 401, "unauthenticated")
	reply, _ := v.ask("POST /api/session", fmt.Sprintf(`{"token": %q}`, token), 200, `"account":"alice"`)
	cookie := reply.Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode || cookie.Value == token || cookie.MaxAge <= 0 {
		t.Errorf("the cookie is %v", cookie)
	}
	alice, admin := v.with("Cookie", cookie.Name+"="+cookie.Value), v.with("Authorization",
		"Bearer "+c.admin.Token.Reveal())
	alice.ask(listJobs, "", 200, `"jobs":[]`)
	alice.with("Origin", "https://app.example").ask(listJobs, "", 401, "")
	alice.ask("POST /api/assay.v1.LedgerService/CheckLedger", "", 403, "admin")
	job := "/api/jobs/" + others.id
	for _, request := range []string{
		"GET " + job + "/files/model.onnx", "GET " + job + "/files/transcript.bin", "POST " + job + "/test",
		"GET /api/previews/" + others.Data.Hash().String(),
	} {
		admin.ask(request, "", 200, "") // which also leaves the model loaded
		alice.ask(request, "", 404, "not_found")
		v.ask(request, "", 401, "token")
	}
	alice.ask("DELETE /api/session", "", 200, "")
	alice.ask(listJobs, "", 401, "revoked")
	v.with("Authorization", "Bearer "+token).ask(listJobs, "", 200, "jobs")
}

func TestThePageTakesAPublicCertificate(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	jobtest.Check(t, err)
	template := &x509.Certificate{DNSNames: []string{"assay.example"}, NotAfter: time.Now().Add(time.Hour)}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	path, roots := filepath.Join(t.TempDir(), "page.pem"), x509.NewCertPool()
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	jobtest.Check(t, errors.Join(certErr, keyErr, os.WriteFile(path, text, 0o600)))
	roots.AppendCertsFromPEM(text)

	v, option := withPage(t, func(d *Dashboard) { d.CertFile, d.KeyFile = path, path })
	c := newSecuredCluster(t, 1, option)
	v.url, v.tls = strings.Replace(v.url, "http", "https", 1), &tls.Config{RootCAs: roots, ServerName: "assay.example"}
	reply, _ := v.with("Host", "assay.example").ask("POST /api/session",
		fmt.Sprintf(`{"token": %q}`, c.admin.Token.Reveal()), 200, c.way.String())
	if cookie := reply.Cookies()[0]; !cookie.Secure || !strings.HasPrefix(cookie.Name, "__Host-") {
		t.Errorf("the cookie is %v", cookie)
	}
	for want, d := range map[string]Dashboard{
		"not on loopback": {Listen: "0.0.0.0:0"}, "go together": {CertFile: path},
		"certificate: ": {CertFile: path, KeyFile: "missing"}, "origin": {Origins: []string{"*"}},
	} {
		err := Run(t.Context(),
			Config{ID: "a", DataDir: t.TempDir(), Listen: "127.0.0.1:0", Dashboard: d, Logger: logger(t, "a")})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %s", d, err, want)
		}
	}
}

func TestUploadsAndTrialsOverHTTP(t *testing.T) {
	notShort(t)
	v, option := withPage(t)
	newCluster(t, 1, option).worker(peer.Honest)
	run := func(spec string) string {
		_, text := v.ask("POST /api/assay.v1.JobService/SubmitJob", `{"spec": `+spec+`}`, 200, "")
		var reply struct{ Job struct{ ID string } }
		jobtest.Check(t, json.Unmarshal([]byte(text), &reply))
		v.ask("POST /api/assay.v1.JobService/WatchJob", fmt.Sprintf(`{"id": %q}`, reply.Job.ID), 200,
			"JOB_STATE_SUCCEEDED")
		return "/api/jobs/" + reply.Job.ID
	}
	v.ask(`PUT /api/datasets/prose?filename=../../prose.txt&options={"context":8}`, strings.Repeat("abcdef ", 300), 200,
		`"name":"prose"`)
	gpt := run(`{"dataset": {"name": "prose"}, "model": {"gpt": {"layers": 1, "heads": 1, "width": 16}},
		"slots": 1, "rounds": 60, "optimizer": {"adam": {"lr": 0.02}}}`)
	v.ask("POST "+gpt+"/predict?temperature=0", "abc", 200, `"abcdef abcdef`)
	v.ask("POST "+gpt+"/predict", "", 400, "prompt: ")
	v.ask("POST "+gpt+"/predict", "", 400, `"field_violation":{"field":"prompt","description":"must have 1 to`)
	v.ask("POST "+gpt+"/predict?temperature=-1", "a", 400, "temperature: ")

	table := "x,y\n"
	for i := range 100 {
		table += fmt.Sprintf("%d,%.1f\n", i, 2*float64(i)+0.5)
	}
	v.ask("PUT /api/datasets/line?filename=line.csv", table, 200, `"train_rows":90`)
	line := run(`{"dataset": {"name": "line"}, "model": {"linear": {}},
		"slots": 1, "rounds": 100, "optimizer": {"sgd": {"lr": 0.2}}}`)
	v.ask("POST "+line+"/test", "", 200, `"tested":10`)
	v.ask("POST "+line+"/test", "{}", 200, `"tested":10`)
	for _, route := range []string{"/eval?filename=a.csv", "/test?filename=a.csv", "/test"} {
		v.ask("POST "+line+route, "x,y\n50.1,0\n50.1,0\n", 200, `"mean_absolute_error":100.`)
	}
	v.ask("POST "+line+`/eval?options={"label":"z"}`, "z,x\n0,50.1\n", 200, `"rows":1,`)
	v.ask("POST "+line+"/eval?filename=a.csv", "x\n50.1\n", 400, `"file: a.csv`)
	v.ask("POST "+line+"/eval", "", 400, `"file: `)
	v.ask("POST "+line+"/predict?top=0", "x\n50.1\n", 400, `"top: `)
	v.ask("POST "+line+"/predict?top=all", "id,x\na7,50.1\n", 200, `"id":"a7","classes":[],"probabilities":[],`)
	v.ask("POST "+line+"/predict?filename=a.csv", "x\n50.1\n", 200, `"values":[100.`)
	v.ask("POST "+line+"/predict?filename=a.png", "\x89PNG\r\n\x1a\n", 400, `"file: a.png`)
	_, model := v.ask("GET "+line+"/files/model.onnx", "", 200, "")
	v.ask("PUT /api/models/line.onnx", model, 200, `"parameters":"2"`)

	v.ask("PUT /api/models/bad.onnx", "<html>", 400, "hash: ")
	v.ask("PUT /api/datasets/bad?filename=bad.csv", "<!doctype html><html>", 400, `"file: bad.csv`)
	v.ask("PUT /api/datasets/bad?filename=%C3%A9t%C3%A9+(2)*.csv", "<!doctype html><html>", 400, `"file: été (2)_.csv`)
	v.ask(`PUT /api/datasets/bad?options={"source":"elsewhere"}`, table, 400, "options: ")
	v.ask("PUT /api/datasets/mnist-small", table, 400, "built-in")
}

func TestHistoryHasTheRoundsThatStand(t *testing.T) {
	notShort(t)
	c, g := newCluster(t, 1, free), newBarrier(40)
	cheat := c.worker(g.before(flipFrom(20)), func(c *peer.Config) { c.Name = "cheat" })
	c.worker(g.before(peer.Honest))
	s := c.submit(jobtest.Load(t,
		"{"+digits+", rounds: 700, slots: 2, batch_size: 2, validate_every: 300, audit_rate: 1e-12}"))
	history := func() *assayv1.GetJobHistoryResponse {
		return ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.GetJobHistory,
			&assayv1.GetJobHistoryRequest{Id: s.id})
	}
	rounds := func(before *uint32) *assayv1.ListRoundsResponse {
		return ask(t, c.Cluster, assayv1.NewJobServiceClient, assayv1.JobServiceClient.ListRounds,
			&assayv1.ListRoundsRequest{Id: s.id, Before: before, PageSize: 150})
	}
	g.await(t)
	list := rounds(nil)
	if len(history().GetLosses()) != 40 || len(list.GetRounds()) != 40 || list.GetNames()[cheat.id] != "cheat" ||
		len(list.GetRounds()[0].GetAudited()) != 2 {
		t.Errorf("after 40 rounds: %v", list)
	}
	cheat.stop()
	g.open()
	s.succeed(cheat)

	solo := s.NewSolo(s.Initial(), jobtest.CPU(t), s.Fetch)
	defer solo.Close()
	var losses []float32
	for solo.State.Round < s.Rounds {
		jobtest.Check(t, solo.Round())
		losses = append(losses, solo.State.Loss)
	}
	h := history()
	i := h.GetIncidents()
	if len(h.GetLosses()) != 350 || len(h.GetValidations()) != 3 || len(i) != 1 || i[0].GetPeerId() != cheat.id ||
		i[0].BackTo == nil || i[0].GetTask().GetRound() < 20 {
		t.Fatalf("%d losses, with %v and %v", len(h.GetLosses()), h.GetValidations(), i)
	}
	for i, p := range h.GetLosses() {
		want := (float64(losses[2*i]) + float64(losses[2*i+1])) / 2
		if int(p.GetRound()) != 2*i+2 || math.Abs(p.GetLoss()-want) > 1e-9 {
			t.Fatalf("point %d is %v, want the loss %g", i, p, want)
		}
	}
	for before, first := range map[uint32]int{150: 0, 333: 183, 9999: 550} {
		list := rounds(&before)
		for i, r := range list.GetRounds() {
			if len(list.GetRounds()) != 150 || int(r.GetRound()) != first+i || r.GetLoss() != losses[first+i] ||
				!r.GetSealed() || len(r.GetKept()) != 2 {
				t.Fatalf("before %d, number %d of %d is %v", before, i, len(list.GetRounds()), r)
			}
		}
	}
}

func TestOnlyAPageThatUsersCanReachIsAdvertised(t *testing.T) {
	for _, c := range []struct{ listening, own, host, want string }{
		{"http://127.0.0.1:3001", "127.0.0.1:7400", "", "http://127.0.0.1:3001"},
		{"http://127.0.0.1:3000", "a.example.org:7400", "", ""},
		{"http://127.0.0.1:3000", "a.example.org:7400", "proxy.example.org", "https://proxy.example.org"},
		{"https://[::]:8443", "a.example.org:7400", "", "https://a.example.org:8443"},
		{"https://[::]:8443", "a.example.org:7400", "page.example.org", "https://page.example.org:8443"},
	} {
		if got := (Dashboard{Hosts: strings.Fields(c.host)}).publicURL(c.listening, c.own); got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
