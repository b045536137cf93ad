package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"image/png"
	"net/http"
	"strings"
	"time"

	"github.com/boombuler/barcode"
	"github.com/boombuler/barcode/qr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/assay/assay/internal/node/web"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// sessionLife is how long a dashboard session lasts. A session is a token of its own in a cookie, so every coordinator
// accepts it, and signing out revokes it. A session also ends when the token that signed in is revoked.
const sessionLife = 12 * time.Hour

// cookie returns the session cookie with a value and a lifetime. Under TLS its name has the prefix __Host-, which makes
// browsers keep the cookie to one host. Beyond loopback the page is always under TLS, either its own or a proxy's.
func cookie(r *http.Request, value string, life time.Duration) *http.Cookie {
	c := &http.Cookie{
		Name: "assay", Value: value, Path: "/", MaxAge: int(life.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteStrictMode,
	}
	if _, onLoopback := web.HostOf(r); r.TLS != nil || !onLoopback {
		c.Name, c.Secure = "__Host-assay", true
	}
	return c
}

func sessionToken(r *http.Request) (secret.Secret, error) {
	c, err := r.Cookie(cookie(r, "", 0).Name)
	if err != nil {
		return secret.Secret{}, err
	}
	return secret.Parse(secret.Token, c.Value)
}

func bearer(token secret.Secret) string { return "Bearer " + token.Reveal() }

// sessionHeader is the header in which a page names the session that it shows. All tabs share one cookie, so without it
// a page would read and spend the money of whoever has since signed in from another tab.
const sessionHeader = "Assay-Session"

// authorization returns a request's Authorization header, or else the bearer token from its session cookie, or else "".
// The cookie is ignored if the request names another session.
func authorization(r *http.Request) string {
	if header := r.Header.Get("Authorization"); header != "" {
		// gRPC's metadata can carry only printable ASCII.
		return strings.Map(func(c rune) rune { return min(max(c, ' '), '~') }, header)
	} else if token, err := sessionToken(r); err == nil && cmp.Or(r.Header.Get(sessionHeader), token.ID) == token.ID {
		return bearer(token)
	}
	return ""
}

// A sessionJSON tells the page who is signed in, and whether the cluster requires signing in.
type sessionJSON struct {
	Secured bool   `json:"secured"`
	Account string `json:"account"` // Account is empty if nobody is signed in.
	Admin   bool   `json:"admin"`
	Join    string `json:"join"`
	ID      string `json:"id"` // ID is the public id of the session's token, if there is one.
}

func (s *server) describeSession(ctx context.Context, id string) (any, error) {
	account, err := s.account(ctx)
	if status.Code(err) == codes.Unauthenticated {
		return sessionJSON{Secured: true}, nil
	}
	return sessionJSON{s.Secured, account.GetName(), account.GetAdmin(), s.Join(), id}, err
}

func (s *server) session(_ http.ResponseWriter, r *http.Request) (any, error) {
	token, _ := sessionToken(r) // A request without a session has the zero token, whose id is empty.
	return s.describeSession(visit(r, authorization(r)), token.ID)
}

// signIn handles POST /api/session. It uses the visitor's token to make a session token, which it sets as a cookie.
func (s *server) signIn(w http.ResponseWriter, r *http.Request) (any, error) {
	var given struct{ Token string }
	body, err := web.Body(w, r)
	if err != nil || json.Unmarshal(body, &given) != nil {
		return nil, status.Error(codes.InvalidArgument, `the request must be {"token": "..."}`)
	} else if !s.Secured {
		return s.session(w, r)
	}
	token, err := secret.Parse(secret.Token, strings.TrimSpace(given.Token))
	if err != nil {
		return nil, badfield.Errorf("token", "%v", err)
	}
	ctx := visit(r, bearer(token))
	request := &assayv1.CreateTokenRequest{Label: "dashboard", Lifetime: durationpb.New(sessionLife), Session: true}
	made, err := assayv1.NewAccountServiceClient(s.Conn).CreateToken(ctx, request)
	if err != nil {
		return nil, err
	}
	http.SetCookie(w, cookie(r, made.GetSecret(), sessionLife))
	session, _ := secret.Parse(secret.Token, made.GetSecret()) // The cluster has just made it.
	return s.describeSession(ctx, session.ID)
}

// signOut handles DELETE /api/session. It revokes the session's token, and deletes the cookie.
func (s *server) signOut(w http.ResponseWriter, r *http.Request) (any, error) {
	if token, err := sessionToken(r); err == nil && s.Secured {
		request := &assayv1.RevokeTokenRequest{Id: token.ID}
		_, err := assayv1.NewAccountServiceClient(s.Conn).RevokeToken(visit(r, bearer(token)), request)
		if err != nil && status.Code(err) != codes.Unauthenticated {
			return nil, err
		}
	}
	http.SetCookie(w, cookie(r, "", -time.Second))
	return sessionJSON{Secured: s.Secured}, nil
}

// depositCode sends the visitor's deposit address as a QR code. The address comes from the visitor's wallet and never
// from the request, so a link cannot make the page show a stranger's address. The query's address, if there is one,
// must be that address, so a page never gets the code of an account that has since signed in from another tab.
func (s *server) depositCode(w http.ResponseWriter, r *http.Request) (any, error) {
	ctx := visit(r, authorization(r))
	wallet, err := assayv1.NewWalletServiceClient(s.Conn).GetWallet(ctx, &assayv1.GetWalletRequest{})
	if err != nil {
		return nil, err
	} else if wallet.GetDepositAddress() == "" {
		return nil, status.Error(codes.NotFound, "the account has no deposit address")
	}
	if cmp.Or(r.URL.Query().Get("address"), wallet.GetDepositAddress()) != wallet.GetDepositAddress() {
		return nil, badfield.Errorf("address", "is not the account's deposit address")
	}
	code, err := qr.Encode("monero:"+wallet.GetDepositAddress(), qr.M, qr.Auto)
	if err == nil {
		code, err = barcode.Scale(code, 8*code.Bounds().Dx(), 8*code.Bounds().Dy())
	}
	if err != nil {
		return nil, err
	}
	w.Header().Set("Content-Type", "image/png")
	return nil, png.Encode(w, code)
}
