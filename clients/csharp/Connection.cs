#nullable enable
using System;
using System.Diagnostics;
using System.IO;
using System.Net;
using System.Net.Http;
using System.Net.Http.Headers;
using System.Threading;
using System.Threading.Tasks;

namespace Rankband
{
    public sealed class RankbandException : Exception
    {
        internal RankbandException(string status, string message, Exception? cause = null)
            : base(message, cause) => Status = status;

        /// <summary>Such as NOT_FOUND. UNAVAILABLE also stands for a network that fails.</summary>
        public string Status { get; }

        /// <summary>Set if another attempt may do better: how long to wait at least.</summary>
        internal TimeSpan? RetryAfter { get; set; }
    }

    /// <summary>Sends a read until it is answered, and keeps the player's token current.</summary>
    /// <remarks>Each await returns to the caller's context, so that an engine's main thread is the
    /// one that asks for a token.</remarks>
    sealed class Connection : IDisposable
    {
        const double FirstPauseSeconds = 0.1, LongestPauseSeconds = 2;
        // Of the timeout, so that a connection that has gone silent leaves time for another.
        const double ShareForOneAttempt = 0.4;

        readonly HttpClient http;
        readonly string url;
        readonly Func<CancellationToken, Task<string>>? getToken;
        readonly TimeSpan timeout;
        readonly SemaphoreSlim renewing = new SemaphoreSlim(1);
        readonly Random random = new Random();
        string? token;

        public Connection(
            string url,
            Func<CancellationToken, Task<string>>? getToken,
            TimeSpan timeout,
            HttpMessageHandler? handler)
        {
            if (!Uri.TryCreate(url, UriKind.Absolute, out var parsed) || !(parsed.Scheme is "http" or "https"))
                throw new ArgumentException("It must begin with https:// or http://.", nameof(url));
            if (timeout <= TimeSpan.Zero)
                throw new ArgumentOutOfRangeException(nameof(timeout));
            (this.url, this.getToken, this.timeout) = (url.TrimEnd('/'), getToken, timeout);
            http = handler is null ? new HttpClient() : new HttpClient(handler);
            http.Timeout = Timeout.InfiniteTimeSpan;
        }

        public void Dispose() => http.Dispose();

        public async Task<Json> SendAsync(string path, byte[]? body, CancellationToken cancel)
        {
            var used = await TokenOtherThanAsync(null, cancel);
            var mayRenew = getToken != null;
            var spent = Stopwatch.StartNew();
            for (var failures = 0; ; failures++)
            {
                var seconds = Math.Min(
                    (timeout - spent.Elapsed).TotalSeconds, timeout.TotalSeconds * ShareForOneAttempt);
                try
                {
                    return await AttemptAsync(path, body, used, Math.Max(seconds, FirstPauseSeconds), cancel);
                }
                catch (RankbandException error) when (error.Status == "UNAUTHENTICATED" && mayRenew)
                {
                    mayRenew = false;
                    spent.Stop();
                    used = await TokenOtherThanAsync(used, cancel);
                    spent.Start();
                }
                catch (RankbandException error) when (error.RetryAfter is TimeSpan least)
                {
                    var pause = least + PauseAfter(failures);
                    if (spent.Elapsed + pause >= timeout) throw;
                    await Task.Delay(pause, cancel);
                }
            }
        }

        /// <summary>Calls that find the same token ended share one request for the next.</summary>
        async Task<string?> TokenOtherThanAsync(string? ended, CancellationToken cancel)
        {
            if (getToken is null) return null;
            await renewing.WaitAsync(cancel);
            try
            {
                return token = token is null || token == ended ? await getToken(cancel) : token;
            }
            finally
            {
                renewing.Release();
            }
        }

        /// <summary>At random, so that devices which failed together do not return together.</summary>
        TimeSpan PauseAfter(int failures)
        {
            var longest = Math.Min(FirstPauseSeconds * Math.Pow(2, failures), LongestPauseSeconds);
            lock (random) return TimeSpan.FromSeconds(longest * (1 + random.NextDouble()) / 2);
        }

        async Task<Json> AttemptAsync(
            string path, byte[]? body, string? token, double seconds, CancellationToken cancel)
        {
            using var request = new HttpRequestMessage(body is null ? HttpMethod.Get : HttpMethod.Post, url + path);
            if (token != null)
                request.Headers.Authorization = new AuthenticationHeaderValue("Bearer", token);
            if (body != null)
            {
                request.Content = new ByteArrayContent(body);
                request.Content.Headers.ContentType = new MediaTypeHeaderValue("application/json");
            }
            using var deadline = CancellationTokenSource.CreateLinkedTokenSource(cancel);
            deadline.CancelAfter(TimeSpan.FromSeconds(seconds));
            try
            {
                using var response = await http.SendAsync(request, deadline.Token);
                var reply = Json.Parse(await response.Content.ReadAsByteArrayAsync());
                return response.IsSuccessStatusCode && reply != null ? reply : throw Refusal(response, reply);
            }
            // Mono lets the last two through as they are.
            catch (Exception error) when (
                error is HttpRequestException or OperationCanceledException or WebException or IOException)
            {
                cancel.ThrowIfCancellationRequested();
                var why = deadline.IsCancellationRequested ? "it did not answer in time" : error.Message;
                throw new RankbandException("UNAVAILABLE", $"{url}: {why}", error) { RetryAfter = TimeSpan.Zero };
            }
        }

        RankbandException Refusal(HttpResponseMessage response, Json? reply)
        {
            var code = (int)response.StatusCode;
            // A success that is not JSON is cut short, or is a network's sign-in page.
            var isPassing = code is 408 or 429 or 502 or 503 or 504 || response.IsSuccessStatusCode;
            var refusal = reply?["error"] is Json error && error.Text("status") != ""
                ? new RankbandException(error.Text("status"), error.Text("message"))
                : new RankbandException(
                    isPassing ? "UNAVAILABLE" : "UNKNOWN", $"{url} answered {code}, and not as Rankband does");
            refusal.RetryAfter = isPassing ? response.Headers.RetryAfter?.Delta ?? TimeSpan.Zero : (TimeSpan?)null;
            return refusal;
        }
    }
}
