function topojax_record(TrialRecord, choice, delivered, rewarded, sample_ms, trigger_ms)
% Logs the trial whose sample was just shown, and requeues it if there was no choice.
% [] stands for no choice, or no time.

trial = TrialRecord.User.trial;
block = TrialRecord.User.block;
due = TrialRecord.User.due(trial.index) + block.requeue_after;
showing = (due - trial.index) / block.requeue_after;
file = fopen(TrialRecord.User.log, 'a');
if file < 0
    error('%s cannot be written. Close it in other programs.', TrialRecord.User.log);
end
fprintf(file, '%s,%d,%s,%d,%d,%d,%s,%s,%s\n', trial.row, showing, num2str(choice), ...
    isempty(choice), delivered, rewarded, num2str(sample_ms, '%.1f'), ...
    num2str(trigger_ms, '%.1f'), datestr(now, 'yyyy-mm-ddTHH:MM:SS'));
fclose(file);

if ~isempty(choice) || showing >= block.max_showings
    due = Inf;
end
TrialRecord.User.due(trial.index) = due;
if all(isinf(TrialRecord.User.due))
    TrialRecord.Quit = true;
end
end
