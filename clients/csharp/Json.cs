#nullable enable
using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Text;
using System.Text.RegularExpressions;

namespace Rankband
{
    /// <summary>A JSON value. A field that it lacks reads as zero or empty.</summary>
    /// <remarks>.NET Standard's own reader will not do: it refuses characters that a display name
    /// may have, so one player could keep a page from everyone.</remarks>
    sealed class Json
    {
        const int DeepestNesting = 32;
        // Text in quotes, a bare word or number, or one mark.
        static readonly Regex Token = new Regex(@"""(?>[^""\\]+|\\.)*""|[-+.\w]+|\S");

        Dictionary<string, Json>? fields;
        List<Json>? items;

        /// <summary>A number stays text until it is asked for, so it loses no digit.</summary>
        public string Value { get; private set; } = "";

        /// <summary>Null unless it is one whole JSON object.</summary>
        public static Json? Parse(byte[] utf8)
        {
            var text = Encoding.UTF8.GetString(utf8);
            if (!text.TrimStart().StartsWith("{", StringComparison.Ordinal)) return null;
            var tokens = new Queue<string>(Token.Matches(text).Cast<Match>().Select(one => one.Value));
            try
            {
                var whole = Read(tokens, 0);
                return tokens.Count == 0 ? whole : null;
            }
            // Also what an empty queue, a bad escape and a repeated name throw.
            catch (Exception error) when (error is FormatException or InvalidOperationException or ArgumentException)
            {
                return null;
            }
        }

        static Json Read(Queue<string> tokens, int depth)
        {
            var first = tokens.Dequeue();
            if (first[0] == '"') return new Json { Value = Regex.Unescape(first.Substring(1, first.Length - 2)) };
            if (!(first is "{" or "[")) return new Json { Value = first };
            if (depth == DeepestNesting) throw new FormatException();
            var (json, end) = first == "{"
                ? (new Json { fields = new Dictionary<string, Json>() }, "}")
                : (new Json { items = new List<Json>() }, "]");
            for (var isFirst = true; tokens.Peek() != end; isFirst = false)
            {
                if (!isFirst && tokens.Dequeue() != ",") throw new FormatException();
                var next = Read(tokens, depth + 1);
                json.items?.Add(next);
                json.fields?.Add(next.Value, tokens.Dequeue() == ":" ? Read(tokens, depth + 1) : throw new FormatException());
            }
            tokens.Dequeue();
            return json;
        }

        public static byte[] ObjectWithList(string name, IEnumerable<string> texts)
        {
            static string Quoted(string text) =>
                $"\"{Regex.Replace(text, @"[""\\\x00-\x1f]", found => $"\\u{(int)found.Value[0]:x4}")}\"";
            return Encoding.UTF8.GetBytes($"{{{Quoted(name)}:[{string.Join(",", texts.Select(Quoted))}]}}");
        }

        public Json? this[string name] => fields != null && fields.TryGetValue(name, out var found) ? found : null;

        public T[] List<T>(string name, Func<Json, T> convert) =>
            this[name]?.items?.Select(convert).ToArray() ?? Array.Empty<T>();

        public string Text(string name) => this[name]?.Value ?? "";

        public bool Flag(string name) => Text(name) == "true";

        public long Whole(string name) => long.Parse(this[name]?.Value ?? "0", CultureInfo.InvariantCulture);

        public double Real(string name) => double.Parse(this[name]?.Value ?? "0", CultureInfo.InvariantCulture);

        public DateTimeOffset? Time(string name) =>
            this[name] is Json time ? DateTimeOffset.Parse(time.Value, CultureInfo.InvariantCulture) : (DateTimeOffset?)null;
    }
}
