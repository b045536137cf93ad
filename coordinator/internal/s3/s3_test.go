package s3

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/assay/assay/coordinator/internal/s3/s3test"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// isolate hides this machine's own keys, and switches its metadata service off.
func isolate(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
}

// startRoles stands in for the services that hand out a role's keys, and returns its address on loopback.
func startRoles(t *testing.T) string {
	expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := `{"Code": "Success", "AccessKeyId": "key", "SecretAccessKey": "secret",
			"Token": "token", "Expiration": %q}`
		switch {
		case r.Method == http.MethodPost:
			answer = `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
				<AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>key</AccessKeyId>
				<SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken><Expiration>%s</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`
		case r.Method == http.MethodPut || strings.HasSuffix(r.URL.Path, "/"): // for a token, or for the role's name
			answer = "word%.0s"
		}
		_, _ = fmt.Fprintf(w, answer, expiry)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func check(t *testing.T, store *s3test.Store, loginFile string) error {
	bucket, err := New(store.URL, loginFile)
	jobtest.Check(t, err)
	defer bucket.Close()
	return bucket.Check(t.Context())
}

func wantSigned(t *testing.T, store *s3test.Store, key, token string) {
	t.Helper()
	header := store.LastHeader()
	hasKey := strings.Contains(header.Get("Authorization"), "Credential="+key+"/")
	if !hasKey || header.Get("X-Amz-Security-Token") != token {
		t.Errorf("the request had %v, want the key %q and the token %q", header, key, token)
	}
}

func TestKeysComeFromTheUsualChain(t *testing.T) {
	roles := startRoles(t)
	profile := "[default]\naws_access_key_id = key\naws_secret_access_key = secret\naws_session_token = token\n"
	for name, variables := range map[string]map[string]string{
		"the environment": {
			"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "token",
		},
		"a profile": {"AWS_SHARED_CREDENTIALS_FILE": jobtest.File(t, profile)},
		"a pod's role": {
			"AWS_WEB_IDENTITY_TOKEN_FILE": jobtest.File(t, "proof"), "AWS_ROLE_ARN": "role",
			"AWS_ENDPOINT_URL_STS": roles,
		},
		"a container's role": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": roles + "/keys"},
		"a machine's role":   {"AWS_EC2_METADATA_SERVICE_ENDPOINT": roles},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			for variable, value := range variables {
				t.Setenv(variable, value)
			}
			if variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] == roles {
				t.Setenv("AWS_EC2_METADATA_DISABLED", "")
			}
			store := s3test.Start(t)
			jobtest.Check(t, check(t, store, ""))
			wantSigned(t, store, "key", "token")
		})
	}
}

func TestWithoutKeysNothingIsSent(t *testing.T) {
	isolate(t)
	store := s3test.Start(t)
	if err := check(t, store, ""); err == nil || usererr.Is(err) || store.LastHeader() != nil {
		t.Errorf("got %v, and the store saw %v", err, store.LastHeader())
	}
}

func TestALoginFileCanBeReplacedWithoutARestart(t *testing.T) {
	store, file := s3test.Start(t), filepath.Join(t.TempDir(), "login")
	jobtest.Check(t, os.WriteFile(file, []byte("first:a:secret\n"), 0o600))
	bucket, err := New(store.URL, file)
	jobtest.Check(t, err)
	defer bucket.Close()
	jobtest.Check(t, bucket.Check(t.Context()))
	wantSigned(t, store, "first", "")
	jobtest.Check(t, os.WriteFile(file, []byte("second:secret\r\ntoken\r\n"), 0o600))
	jobtest.Check(t, bucket.Check(t.Context()))
	wantSigned(t, store, "second", "token")
}

func TestOnlyWrongSettingsKeepACoordinatorFromStarting(t *testing.T) {
	for _, answer := range []struct {
		status int
		code   string
		wrong  bool
	}{
		{http.StatusTooManyRequests, "SlowDown", false},
		{http.StatusRequestTimeout, "RequestTimeout", false},
		{http.StatusForbidden, "RequestTimeTooSkewed", false},
		{http.StatusBadRequest, "ExpiredToken", false},
		{http.StatusServiceUnavailable, "ServiceUnavailable", false},
		{http.StatusForbidden, "SignatureDoesNotMatch", true},
		{http.StatusForbidden, "AccessDenied", true},
		{http.StatusNotFound, "NoSuchBucket", true},
	} {
		t.Run(answer.code, func(t *testing.T) {
			t.Parallel()
			store := s3test.Start(t)
			store.Fail(answer.status, answer.code)
			err := check(t, store, jobtest.File(t, "key:secret"))
			if usererr.Is(err) != answer.wrong || !answer.wrong && err != nil {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestKeysThatAreLimitedToAPrefixServeThatPrefix(t *testing.T) {
	store := s3test.Start(t)
	store.LimitTo("ours/")
	for prefix, allowed := range map[string]bool{"/ours": true, "/theirs": false, "": false} {
		bucket, err := New(strings.Replace(store.URL, "?", prefix+"?", 1), jobtest.File(t, "key:secret"))
		jobtest.Check(t, err)
		checked, written := bucket.Check(t.Context()), bucket.Folder("cluster").SetOwnerNote(t.Context(), []byte("a"))
		if (checked == nil) != allowed || (written == nil) != allowed {
			t.Errorf("under %q, the check gives %v and a write gives %v", prefix, checked, written)
		}
		bucket.Close()
	}
}
