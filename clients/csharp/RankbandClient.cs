// What a player's device reads, over HTTP. See docs/csharp.md.
#nullable enable
using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Net.Http;
using System.Threading;
using System.Threading.Tasks;

namespace Rankband
{
    /// <summary>Keep one for the whole game. Its calls may overlap.</summary>
    public sealed class RankbandClient : IDisposable
    {
        // A cohort has at most 200 players, and the window slides to keep its size.
        const int WholeCohort = 100;

        readonly Connection connection;

        /// <param name="url">Such as https://ranks.example.com</param>
        /// <param name="getToken">Asks the game's server for the player's token: before the first
        /// call, and when the token has ended. Without it, only public leaderboards can be read.</param>
        /// <param name="timeout">For one call, with its retries. 10 seconds unless given.</param>
        /// <param name="handler">Sends the requests, in place of the runtime's own.</param>
        public RankbandClient(
            string url,
            Func<CancellationToken, Task<string>>? getToken = null,
            TimeSpan? timeout = null,
            HttpMessageHandler? handler = null)
        {
            connection = new Connection(url, getToken, timeout ?? TimeSpan.FromSeconds(10), handler);
        }

        /// <summary>Best first. A limit of 0 means 10, or a whole cohort.</summary>
        public Task<Page> TopAsync(
            Board board, int limit = 0, int offset = 0, CancellationToken cancel = default) =>
            PageAsync(board, "top", cancel, ("limit", limit), ("offset", offset));

        /// <summary>The player's entry as <see cref="Page.Own"/>, with so many on each side.</summary>
        public Task<Page> RankAsync(
            Board board, string playerId, int neighbors = 0, CancellationToken cancel = default) =>
            // In a path, an id such as ".." would be taken out.
            PageAsync(board, "rank/", cancel, ("player_id", playerId), ("neighbors", neighbors));

        /// <summary>The player's whole cohort in a league; empty if they have no seat.</summary>
        public Task<Page> CohortAsync(Board board, string playerId, CancellationToken cancel = default) =>
            RankAsync(board, playerId, WholeCohort, cancel);

        /// <summary>The entries after a page, or null at the end of the board.</summary>
        public Task<Page?> NextAsync(Page page, int limit = 0, CancellationToken cancel = default) =>
            BesideAsync(page, page.NextToken, limit, cancel);

        /// <summary>The entries before a page, or null at the top.</summary>
        public Task<Page?> PreviousAsync(Page page, int limit = 0, CancellationToken cancel = default) =>
            BesideAsync(page, page.PreviousToken, limit, cancel);

        /// <summary>The player among these friends, or else among those in their profile.</summary>
        public async Task<Friends> FriendsAsync(
            Board board,
            string playerId,
            IEnumerable<string>? friendIds = null,
            CancellationToken cancel = default)
        {
            // A long list would not fit in a URL.
            var body = friendIds is null ? null : Json.ObjectWithList("friend_ids", friendIds);
            var path = PathOf(
                board, "friends/", ("player_id", playerId), ("use_profile_friends", body is null));
            return new Friends(await connection.SendAsync(path, body, cancel));
        }

        /// <summary>How a leaderboard's scores are shown. Ask once, and keep it.</summary>
        public async Task<ScoreFormat> FormatAsync(string leaderboard, CancellationToken cancel = default) =>
            new ScoreFormat(await connection.SendAsync(PathOf(leaderboard, "format"), null, cancel));

        public void Dispose() => connection.Dispose();

        async Task<Page?> BesideAsync(Page page, string token, int limit, CancellationToken cancel)
        {
            if (token == "") return null;
            limit = limit == 0 ? page.Entries.Count : limit;
            return await PageAsync(page.Info.Board, "top", cancel, ("page_token", token), ("limit", limit));
        }

        async Task<Page> PageAsync(
            Board board, string call, CancellationToken cancel, params (string, object)[] fields) =>
            new Page(await connection.SendAsync(PathOf(board, call, fields), null, cancel));

        static string PathOf(Board board, string call, params (string Name, object Value)[] fields)
        {
            var ranking = new (string Name, object Value)[]
            {
                ("period", board.Period),
                ("region", board.Region),
                ("group", board.Group),
                ("group_totals", board.GroupTotals),
            };
            // What is unset stays out, so that all devices ask a cache for the same URL.
            var query = ranking.Concat(fields)
                .Where(field => !(field.Value is "" or 0 or false))
                .Select(field => $"{field.Name}={Uri.EscapeDataString(TextOf(field.Value))}");
            return $"{PathOf(board.Leaderboard, call)}?{string.Join("&", query)}".TrimEnd('?');
        }

        static string PathOf(string leaderboard, string call) =>
            $"/v1/boards/{Uri.EscapeDataString(leaderboard)}/{call}";

        static string TextOf(object value) =>
            value is true ? "true" : Convert.ToString(value, CultureInfo.InvariantCulture) ?? "";
    }
}
