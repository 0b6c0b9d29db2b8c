// The API's messages, as proto/rankband/v1/leaderboard.proto describes them.
#nullable enable
using System;
using System.Collections.Generic;
using System.Globalization;

namespace Rankband
{
    /// <summary>Names one ranking. A string stands for a leaderboard's main one.</summary>
    public sealed class Board
    {
        public Board(
            string leaderboard, string period = "", string region = "", string group = "", bool groupTotals = false) =>
            (Leaderboard, Period, Region, Group, GroupTotals) = (leaderboard, period, region, group, groupTotals);

        public string Leaderboard { get; }
        /// <summary>A kind such as "weekly", for its current period, or one such as "2026-W32".</summary>
        public string Period { get; }
        public string Region { get; }
        public string Group { get; }
        /// <summary>The ranking of the groups themselves.</summary>
        public bool GroupTotals { get; }

        public static implicit operator Board(string leaderboard) => new Board(leaderboard);
    }

    /// <summary>The board that answered, and how it stood.</summary>
    public sealed class BoardInfo
    {
        internal BoardInfo(Json reply)
        {
            if (!(reply["board"] is Json info && info["ref"] is Json name))
                throw new RankbandException("UNKNOWN", "the reply is not one of Rankband's");
            Board = new Board(
                name.Text("leaderboard"),
                name.Text("period"),
                name.Text("region"),
                name.Text("group"),
                name.Flag("group_totals"));
            TotalPlayers = info.Whole("total_players");
            Frozen = info.Flag("frozen");
            Stale = info.Flag("stale");
            AsOf = info.Time("as_of");
            EndsAt = info.Time("ends_at");
            Division = info.Text("division");
        }

        /// <summary>With its period named, and in a league its cohort as the group.</summary>
        public Board Board { get; }
        public long TotalPlayers { get; }
        public bool Frozen { get; }
        /// <summary>An outage left only an older answer, which was current at <see cref="AsOf"/>.</summary>
        public bool Stale { get; }
        public DateTimeOffset? AsOf { get; }
        public DateTimeOffset? EndsAt { get; }
        public string Division { get; }
    }

    /// <summary>What a place in a league's cohort means for the next period.</summary>
    public enum Move { None, Up, Stay, Down }

    public sealed class Entry
    {
        internal Entry(Json entry, long rankAmongFriends = 0)
        {
            PlayerId = entry.Text("player_id");
            DisplayName = entry.Text("display_name");
            AvatarUrl = entry.Text("avatar_url");
            Rank = entry.Whole("rank");
            Position = entry.Whole("position");
            RankAmongFriends = rankAmongFriends;
            Score = entry.Whole("score");
            Subscore = entry.Whole("subscore");
            AchievedAt = entry.Time("achieved_at");
            TopPercent = entry.Real("top_percent");
            Tier = entry.Text("tier");
            Unscored = entry.Flag("unscored");
            Move = entry.Text("move") switch
            {
                "MOVE_UP" => Move.Up,
                "MOVE_STAY" => Move.Stay,
                "MOVE_DOWN" => Move.Down,
                _ => Move.None,
            };
        }

        /// <summary>Empty where a frozen board's player has been erased.</summary>
        public string PlayerId { get; }
        /// <summary>A player's own text: show it with rich text turned off.</summary>
        public string DisplayName { get; }
        public string AvatarUrl { get; }
        public long Rank { get; }
        /// <summary>Unique on the board, even where ranks are shared.</summary>
        public long Position { get; }
        /// <summary>0 outside a list of friends.</summary>
        public long RankAmongFriends { get; }
        /// <summary>In the leaderboard's units; <see cref="ScoreFormat.Show"/> writes it out.</summary>
        public long Score { get; }
        public long Subscore { get; }
        public DateTimeOffset? AchievedAt { get; }
        /// <summary>5 means "top 5%".</summary>
        public double TopPercent { get; }
        public string Tier { get; }
        public Move Move { get; }
        /// <summary>In a league: they have a seat, and no score yet.</summary>
        public bool Unscored { get; }
    }

    public sealed class Page
    {
        internal Page(Json reply)
        {
            Info = new BoardInfo(reply);
            Entries = reply.List(reply["window"] is null ? "entries" : "window", one => new Entry(one));
            Own = reply["entry"] is Json own ? new Entry(own) : null;
            NextToken = reply.Text("next_page_token");
            PreviousToken = reply.Text("previous_page_token");
        }

        public BoardInfo Info { get; }
        /// <summary>Best first.</summary>
        public IReadOnlyList<Entry> Entries { get; }
        /// <summary>The player who was asked about; null if they are not on the board.</summary>
        public Entry? Own { get; }
        public bool HasNext => NextToken != "";
        public bool HasPrevious => PreviousToken != "";
        internal string NextToken { get; }
        internal string PreviousToken { get; }
    }

    public sealed class Friends
    {
        internal Friends(Json reply)
        {
            Info = new BoardInfo(reply);
            Entries = reply.List("friends", one => new Entry(one["entry"]!, one.Whole("rank_among_friends")));
            Unranked = reply.List("unranked_player_ids", one => one.Value);
        }

        public BoardInfo Info { get; }
        /// <summary>Best first, the player included.</summary>
        public IReadOnlyList<Entry> Entries { get; }
        /// <summary>The ids of those who are not on the board.</summary>
        public IReadOnlyList<string> Unranked { get; }
    }

    public sealed class ScoreFormat
    {
        internal ScoreFormat(Json reply) =>
            (Decimals, IsDuration) = ((int)reply.Whole("decimals"), reply.Flag("is_duration"));

        /// <summary>Scores count units of 10^-Decimals.</summary>
        public int Decimals { get; }
        public bool IsDuration { get; }

        /// <summary>Such as 99.95, or 1:23.456 on a duration board. No digit is lost.</summary>
        public string Show(long score)
        {
            var digits = Math.Abs((decimal)score).ToString(CultureInfo.InvariantCulture).PadLeft(Decimals + 1, '0');
            var whole = digits.Substring(0, digits.Length - Decimals);
            var fraction = Decimals == 0 ? "" : "." + digits.Substring(whole.Length);
            if (IsDuration)
            {
                var seconds = ulong.Parse(whole, CultureInfo.InvariantCulture);
                var minutes = seconds < 3600 ? $"{seconds / 60}" : $"{seconds / 3600}:{seconds / 60 % 60:00}";
                whole = $"{minutes}:{seconds % 60:00}";
            }
            return (score < 0 ? "-" : "") + whole + fraction;
        }
    }
}
