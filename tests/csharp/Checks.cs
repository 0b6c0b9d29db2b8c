// The C# client against a real service, which test_csharp.py has filled.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Threading;
using System.Threading.Tasks;
using Rankband;

static class Checks
{
    const string Odd = "a/b ?&#%+\"\\<é😀>";
    static string url, token, endedToken;

    static async Task Main(string[] arguments)
    {
        (url, token, endedToken) = (arguments[0], arguments[1], arguments[2]);
        var culture = (CultureInfo)CultureInfo.InvariantCulture.Clone();
        culture.NumberFormat.NumberDecimalSeparator = ",";
        culture.NumberFormat.NumberGroupSeparator = ".";
        culture.NumberFormat.NegativeSign = "\u2212";
        CultureInfo.DefaultThreadCurrentCulture = CultureInfo.CurrentCulture = culture;
        using (var client = Client())
        {
            await Reads(client);
            await Paging(client);
            await League(client);
            await Formats(client);
        }
        await Tokens();
        await Retries();
        await RateLimit();
        Console.WriteLine("all checks passed");
    }

    static RankbandClient Client(HttpMessageHandler handler = null, double seconds = 30) =>
        new RankbandClient(url + "/", _ => Task.FromResult(token), TimeSpan.FromSeconds(seconds), handler);

    static async Task Reads(RankbandClient client)
    {
        var top = await client.TopAsync(Odd);
        Same(top.Entries.Select(one => one.Score), long.MaxValue, (1L << 53) + 1, 1L << 53, long.MinValue);
        Same(top.Entries.Select(one => one.PlayerId), "ada", Odd, "..", " ");
        Same(top.Entries.Select(one => one.DisplayName), "Ada \u2028\u0001\0\r\n\uffff\ufffe<b>😀", "", "", "");
        Same(top.Entries.Select(one => one.TopPercent), 25, 50, 75, 100);
        Is(top.Entries[0].AchievedAt, new DateTimeOffset(2026, 8, 3, 11, 0, 0, TimeSpan.Zero).AddTicks(10));
        Is((top.Info.TotalPlayers, top.Info.EndsAt, top.HasNext, top.Entries[0].Tier), (4L, null, false, "best"));
        foreach (var entry in top.Entries)
            Is((await client.RankAsync(Odd, entry.PlayerId)).Own.Rank, entry.Rank);
        Is((await client.RankAsync(Odd, "nobody", 2)).Own, null);
        Is((await client.TopAsync(new Board(Odd, region: "eu"))).Info.TotalPlayers, 1);

        var stored = await client.FriendsAsync(Odd, "ada");
        Same(stored.Entries.Select(one => (one.PlayerId, one.Rank, one.RankAmongFriends)), ("ada", 1, 1), ("..", 3, 2));
        var many = Enumerable.Range(0, 4000).Select(n => $"stranger-{n}").Concat(new[] { Odd, " " });
        var given = await client.FriendsAsync(Odd, "ada", many);
        Same(given.Entries.Select(one => one.PlayerId), "ada", Odd, " ");
        Is(given.Unranked.Count, 4000);
        Is(await StatusOf(client.TopAsync("missing")), "NOT_FOUND");
        Is(await StatusOf(client.FriendsAsync(Odd, "..")), "PERMISSION_DENIED");
    }

    static async Task Paging(RankbandClient client)
    {
        var seen = new List<long>();
        for (var page = await client.TopAsync("many", 7); page != null; page = await client.NextAsync(page))
            seen.AddRange(page.Entries.Select(one => one.Position));
        Same(seen, Enumerable.Range(1, 30).Select(n => (long)n).ToArray());
        var around = await client.RankAsync("many", "p20", 1);
        Same((await client.PreviousAsync(around)).Entries.Select(one => one.PlayerId), "p24", "p23", "p22");
        Same((await client.NextAsync(around, 1)).Entries.Select(one => one.PlayerId), "p18");
        Is((await client.TopAsync("many", 1, 29)).Entries[0].TopPercent, 100);
        Is(Math.Round((await client.TopAsync("many", 1)).Entries[0].TopPercent, 1), 3.3);
    }

    static async Task League(RankbandClient client)
    {
        var last = await client.CohortAsync(new Board("ladder", "2026-W32"), "ada");
        Same(last.Entries.Select(one => (one.PlayerId, one.Move)), ("ada", Move.Up), ("bo", Move.Stay));
        Is((last.Info.Frozen, last.Info.EndsAt), (true, new DateTimeOffset(2026, 8, 10, 0, 0, 0, TimeSpan.Zero)));
        var now = await client.CohortAsync("ladder", "ada");
        Is((now.Info.Division, now.Own.Unscored), ("silver", true));
        Is((await client.TopAsync(now.Info.Board)).Entries.Count, 1);
        Is((await client.CohortAsync("ladder", "bo")).Entries.Count, 0);
    }

    static async Task Formats(RankbandClient client)
    {
        Same(new[] { 83456, 59900, 3723004, -5L }.Select((await client.FormatAsync("laps")).Show),
            "1:23.456", "0:59.900", "1:02:03.004", "-0:00.005");
        Same(new[] { long.MinValue, 5 }.Select((await client.FormatAsync(Odd)).Show), "-92233720368547758.08", "0.05");
    }

    static async Task Tokens()
    {
        var asked = 0;
        using (var client = new RankbandClient(url, async _ =>
        {
            await Task.Delay(20);
            return asked++ == 0 ? endedToken : token;
        }))
            await Task.WhenAll(Enumerable.Range(0, 5).Select(_ => client.TopAsync("many")));
        Is(asked, 2);
        using (var client = new RankbandClient(url, _ => Task.FromResult(endedToken)))
            Is(await StatusOf(client.TopAsync("many")), "UNAUTHENTICATED");
        using (var client = new RankbandClient(url))
        {
            Is((await client.TopAsync("laps")).Entries.Count, 0);
            Is(await StatusOf(client.TopAsync("many")), "UNAUTHENTICATED");
        }
    }

    static async Task Retries()
    {
        var network = new Network(
            _ => throw new HttpRequestException("no signal"),
            _ => Answer(502, "<html>Bad Gateway</html>"),
            _ => Answer(200, "<html>Sign in to our Wi-Fi</html>"),
            _ => Answer(200, "{\"board\":{\"ref\":{\"leaderboard\":\"many\"}}"));
        using (var client = Client(network))
            Is(((await client.TopAsync("many")).Entries.Count, network.Requests), (10, 5));
        Func<CancellationToken, Task<HttpResponseMessage>> silence = async cancel =>
        {
            await Task.Delay(-1, cancel);
            return null;
        };
        using (var client = Client(new Network(silence), 3))
            Is((await client.TopAsync("many")).Entries.Count, 10);
        using (var client = Client(new Network(Enumerable.Repeat(silence, 9).ToArray()), 0.5))
            Is(await StatusOf(client.TopAsync("many")), "UNAVAILABLE");
        using (var client = Client(new Network(_ => Answer(404, "Not Found"))))
            Is(await StatusOf(client.TopAsync("many")), "UNKNOWN");
        using (var client = Client(new Network(silence)))
        {
            var call = client.TopAsync("many", cancel: new CancellationTokenSource(50).Token);
            Is((await Task.WhenAny(call)).IsCanceled, true);
        }
    }

    static async Task RateLimit()
    {
        var network = new Network();
        using (var client = Client(network))
            for (var call = 0; call < 100 && network.Refusals == 0; call++)
                Is((await client.TopAsync("many", 1000)).Entries.Count, 30);
        // The wait that the service asked for was long enough.
        Is(network.Refusals, 1);
    }

    static Task<HttpResponseMessage> Answer(int code, string body) =>
        Task.FromResult(new HttpResponseMessage((HttpStatusCode)code) { Content = new StringContent(body) });

    static async Task<string> StatusOf(Task call) =>
        ((await Task.WhenAny(call)).Exception?.InnerException as RankbandException)?.Status ?? $"{call.Exception}";

    static void Is<T>(T found, T wanted) => Same(new[] { found }, wanted);

    static void Same<T>(IEnumerable<T> found, params T[] wanted)
    {
        if (!found.SequenceEqual(wanted))
            throw new Exception($"found {string.Join(", ", found)}, and not {string.Join(", ", wanted)}");
    }

    /// <summary>Fails in these ways, one after another, and then reaches the service.</summary>
    sealed class Network : DelegatingHandler
    {
        readonly Func<CancellationToken, Task<HttpResponseMessage>>[] failures;
        public int Requests, Refusals;

        public Network(params Func<CancellationToken, Task<HttpResponseMessage>>[] failures)
            : base(new HttpClientHandler()) => this.failures = failures;

        protected override async Task<HttpResponseMessage> SendAsync(HttpRequestMessage request, CancellationToken cancel)
        {
            if (Requests++ < failures.Length) return await failures[Requests - 1](cancel);
            var response = await base.SendAsync(request, cancel);
            Refusals += (int)response.StatusCode == 429 ? 1 : 0;
            return response;
        }
    }
}
