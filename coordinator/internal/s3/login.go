package s3

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// newLogin returns the credentials in a login file or, without a file, those of usualProviders. It sends no request.
func newLogin(file string) (*credentials.Credentials, error) {
	if file == "" {
		return credentials.New(&usualChain{credentials.Chain{Providers: usualProviders()}}), nil
	}
	_, err := loginFile(file).Retrieve()
	return credentials.New(loginFile(file)), err
}

// A loginFile holds ACCESS_KEY:SECRET_KEY, and may have a session token on a second line. It is read for every
// request, so that keys can be replaced without a restart.
type loginFile string

// Retrieve implements credentials.Provider.
func (f loginFile) Retrieve() (credentials.Value, error) {
	text, err := os.ReadFile(string(f))
	if err != nil {
		return credentials.Value{}, fmt.Errorf("the S3 login: %w", err)
	}
	keys, token, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
	accessKey, secretKey, ok := strings.Cut(strings.TrimSpace(keys), ":")
	if !ok {
		return credentials.Value{}, fmt.Errorf("%s must hold ACCESS_KEY:SECRET_KEY", f)
	}
	return credentials.Value{
		AccessKeyID: accessKey, SecretAccessKey: secretKey, SessionToken: strings.TrimSpace(token),
		SignerType: credentials.SignatureV4,
	}, nil
}

// RetrieveWithCredContext implements credentials.Provider.
func (f loginFile) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return f.Retrieve()
}

// IsExpired implements credentials.Provider.
func (loginFile) IsExpired() bool { return true }

// usualProviders returns the sources of S3 keys, in the order of trying: the environment, AWS's own files, and then the
// role of the pod, container or machine.
func usualProviders() []credentials.Provider {
	providers := []credentials.Provider{new(credentials.EnvAWS), new(credentials.FileAWSCredentials)}
	// A role's keys come from a link-local address, which cannot be reached through a proxy.
	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 3 * time.Second}
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		return append(providers, &credentials.IAM{Endpoint: os.Getenv("AWS_ENDPOINT_URL_STS")})
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		return append(providers, &credentials.IAM{Client: direct})
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return providers
	}
	return append(providers, &credentials.IAM{Client: direct, Endpoint: os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")})
}

// A usualChain is a chain of credential providers that fails if none has keys. The library's own chain would go on
// anonymously.
type usualChain struct{ credentials.Chain }

// RetrieveWithCredContext implements credentials.Provider.
func (c *usualChain) RetrieveWithCredContext(context *credentials.CredContext) (credentials.Value, error) {
	value, err := c.Chain.RetrieveWithCredContext(context)
	if err == nil && value.SignerType.IsAnonymous() {
		err = errors.New("there are no keys for the S3 store in the environment, in ~/.aws, or from a role; " +
			"give --s3-login, or one of those")
	}
	return value, err
}
