package example;

import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Function;

/** Keeps each player's total, and outputs it after every score. Both types travel as JSON. */
public class Leaderboard implements Function<Leaderboard.Score, Leaderboard.Standing> {
    public static class Score {
        public String player;
        public long score;
    }

    public static class Standing {
        public String player;
        public long total;
    }

    @Override
    public Standing process(Score input, Context context) {
        context.incrCounter(input.player, input.score);
        Standing standing = new Standing();
        standing.player = input.player;
        standing.total = context.getCounter(input.player);
        return standing;
    }
}
